"""Distances and exact neighbours."""
