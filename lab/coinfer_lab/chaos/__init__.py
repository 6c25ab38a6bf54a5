"""Faults, churn and overload, on real services in network namespaces of their own."""
