"""Find, install and run compilers; edit PTX; fingerprint cubins; apply recipes."""
