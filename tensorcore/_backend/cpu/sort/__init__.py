"""Sorting, and searches among sorted values."""
