"""Read recipes, match them to a build, and apply them."""
