"""When to trust an answer: calibration, candidates and decisions."""
