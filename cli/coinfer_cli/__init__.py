"""The `coinfer` command and the local launcher."""
