"""What is particular to evaluating a multi-label task."""
