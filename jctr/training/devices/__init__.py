"""Keeps the devices busy: gets rows and programs to them ahead of time, and dispatches steps."""
