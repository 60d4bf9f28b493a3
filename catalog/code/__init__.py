"""Read and edit PTX, and read cubins. Nothing in this package runs a program."""
