"""A catalog folder as static web pages. Whatever a catalog says stays text in them."""
