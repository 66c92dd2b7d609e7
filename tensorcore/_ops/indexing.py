"""Indexing with masks and index arrays."""
