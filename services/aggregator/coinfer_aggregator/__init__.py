"""The aggregator: membership, fan-out and rules."""
