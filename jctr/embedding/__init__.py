"""Embedding tables: their layout on a mesh, lookup, and sparse optimizers."""
