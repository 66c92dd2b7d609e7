"""Elementwise functions and promotion."""

__all__: list[str] = []
