"""A release as a folder: assemble, verify, sign, compare and describe it."""
