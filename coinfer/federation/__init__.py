"""Who is in the network, and how a query reaches them. No transport, and an injected clock."""
