"""All that is known about each control: how it is rendered, when it applies, what it may harm."""
