"""Fetch, verify, cache and mirror releases. This package needs no compiler."""
