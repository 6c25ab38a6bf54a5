"""Networks, recipes and export. Only `settings` and the two name tables load without torch."""
