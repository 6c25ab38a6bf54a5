"""Attacks, audit statistics, reports and defences."""
