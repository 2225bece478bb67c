"""A run away from the devices: its arrays by name, and its checkpoints."""
