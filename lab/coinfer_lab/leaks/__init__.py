"""The experiment `leaks`: how much each recipe leaks as a site grows."""
