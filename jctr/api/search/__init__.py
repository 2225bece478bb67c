"""Trains several models on one split: to compare them, or to tune one."""
