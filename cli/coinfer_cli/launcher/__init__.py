"""Running a whole network on one machine, as separate processes."""
