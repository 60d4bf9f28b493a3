"""A class for each kind of control. Every module here is loaded, so a new kind is one new file."""
