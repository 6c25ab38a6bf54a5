"""Voting: each site answers by itself, and a rule weighs the answers."""
