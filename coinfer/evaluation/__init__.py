"""Metrics and reports on labelled images, for the CLI and the SDK alike."""
