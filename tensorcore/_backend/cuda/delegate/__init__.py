"""Cold functions, which CuPy computes."""
