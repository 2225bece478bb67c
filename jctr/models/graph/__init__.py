"""A model given as a list of layers that are joined by name."""
