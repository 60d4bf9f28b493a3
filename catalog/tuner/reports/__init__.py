"""A run folder as a page or a table."""
