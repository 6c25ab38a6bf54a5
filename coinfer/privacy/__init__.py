"""Noise and its ledger, and the defences by which a client says less."""
