"""Attacks on a model or a network, and their reports."""
