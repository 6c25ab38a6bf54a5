"""Benchmarks. Each figure is a ratio of runs that alternate on one machine."""
