"""HugeCTR's data formats: Norm, Raw, and lists of files."""
