"""The deletion test of the heat map that covers make."""
