"""The Python SDK: a gateway's HTTP API as typed calls."""
