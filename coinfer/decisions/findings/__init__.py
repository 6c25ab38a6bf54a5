"""Decisions for a multi-label task: each finding is present, absent or unsure."""
