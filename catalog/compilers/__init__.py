"""Find, install and run each compiler."""
