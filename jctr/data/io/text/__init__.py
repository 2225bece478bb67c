"""The formats that hold a row in a line of text."""
