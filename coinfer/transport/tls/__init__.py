"""Mutual TLS: who a certificate stands for, and the private authority that issues them."""
