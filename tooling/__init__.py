"""This repository's own scripts. Run one with `python -m tooling.NAME`."""
