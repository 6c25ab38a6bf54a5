"""What `coinfer evaluate` reports, as JSON, as tables and as a page."""
