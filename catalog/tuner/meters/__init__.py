"""The ways to measure a candidate: on a GPU, with a command, with a function, or on Ray."""
