"""Decisions for an anomaly task: one threshold on a score, which never rises by itself."""
