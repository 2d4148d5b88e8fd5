"""A report as a table, JSON, Prometheus metrics or a page."""
