"""The gateway: HTTP API, batching and dashboard."""
