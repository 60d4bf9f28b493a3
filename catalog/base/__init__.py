"""What every other package shares: errors, limits, settings, files and processes."""
