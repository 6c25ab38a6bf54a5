"""Networks, recipes and export. Settings, tables, jobs and `training` load without torch."""
