"""The tensor classes, and the functions that make them."""
