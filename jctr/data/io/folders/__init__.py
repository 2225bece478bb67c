"""What a folder says about its files: which are live, and which columns their paths hold."""
