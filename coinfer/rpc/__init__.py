"""What the gRPC services share: access, servers, channels and wire formats."""
