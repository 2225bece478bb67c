"""Exact metrics of scored rows, on the host."""
