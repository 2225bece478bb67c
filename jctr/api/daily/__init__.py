"""A run that goes on from an earlier one, on new data."""
