"""From a compiler to its search spaces, and from a list of compilers to a release."""
