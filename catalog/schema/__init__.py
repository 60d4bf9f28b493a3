"""Data and codecs. This package imports none of the others."""
