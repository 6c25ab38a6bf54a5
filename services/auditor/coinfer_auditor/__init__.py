"""The auditor: attacks, metrics and reports."""
