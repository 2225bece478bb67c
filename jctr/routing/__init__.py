"""The (node, local) mesh."""
