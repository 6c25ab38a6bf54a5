"""Stubs generated from protos/coinfer/v1 by `make proto`."""
