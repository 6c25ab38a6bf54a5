"""Partitions and slots: what only a simulated network needs."""
