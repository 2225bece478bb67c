"""What users call: from a config and data to a trained `Run`."""
