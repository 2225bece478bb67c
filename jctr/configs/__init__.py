"""The built-in configs: one YAML file each."""
