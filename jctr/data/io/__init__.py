"""Reads and writes files and tables, a chunk of raw columns at a time."""
