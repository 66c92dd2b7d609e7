"""Choosing a format for each tensor, within a size."""
