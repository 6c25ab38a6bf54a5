"""The auditor: it schedules audits, and keeps and exports their reports."""
