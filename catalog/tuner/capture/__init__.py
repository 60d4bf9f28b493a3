"""Watch a running program: time its kernels, and record a launch of each for the tuner."""
