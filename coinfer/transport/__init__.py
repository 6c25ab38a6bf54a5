"""gRPC channels and servers, credentials, TLS, and plain types as wire messages."""
