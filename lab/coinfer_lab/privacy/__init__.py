"""The experiment `privacy`: accuracy against leakage, for recipes and defences."""
