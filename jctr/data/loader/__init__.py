"""Makes batches of encoded rows, shuffled and in a repeatable order."""
