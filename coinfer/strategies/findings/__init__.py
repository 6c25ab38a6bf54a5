"""Ridge regression for each finding, on the images of all the sites that label it.

It is `ridge` with a column of 0 and 1 for each finding. A site still contributes one Gram matrix.
Findings that the same sites label share a whitening, and a site is sent a query under each
whitening that it is a part of.
"""
