"""Arrays and documents on disk. Nothing else knows Orbax or its file names."""
