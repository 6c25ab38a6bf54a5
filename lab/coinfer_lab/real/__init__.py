"""Every way of combining sites, on real images."""
