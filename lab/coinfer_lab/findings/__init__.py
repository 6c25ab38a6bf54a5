"""A multi-label task against pooled logistic regression."""
