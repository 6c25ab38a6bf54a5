"""Collaborative inference: the library that the services share, and the Python SDK."""

__version__ = "0.1.0"
