"""Python and NumPy values in, and out again."""
