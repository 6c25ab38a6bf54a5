"""Ridge regression on all sites' images, with no image leaving its site.

A site with features X and one-hot labels Y contributes the Gram matrix XᵀX, and keeps B = XᵀY. A
query q is whitened to v = (Σ XᵀX + λI)⁻¹ q, each site replies with the partial scores vᵀB, and
those add up to what ridge regression on the pooled images would say. Where sites add noise, each
one's Gram matrix and scores are multiplied by its weight.
"""
