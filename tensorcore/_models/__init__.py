"""Comparing formats on a model, and converting it. Both follow one plan."""
