"""Schemes, and the layout of their planes. No device code."""
