"""The collaborative-inference paper's comparison: every recipe and rule against FedAvg."""
