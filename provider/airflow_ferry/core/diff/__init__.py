"""Compares the rows of two ends."""
