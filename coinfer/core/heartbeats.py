"""The pace at which services tell each other that they live."""

HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 4.0
"""A peer that sends no heartbeat for this long, while others do, counts as gone."""
