"""A scored hash table."""
