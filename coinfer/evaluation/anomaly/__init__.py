"""Reports on an anomaly task."""
