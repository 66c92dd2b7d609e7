"""Each module here has a `rows()` generator, and is found by its name."""
