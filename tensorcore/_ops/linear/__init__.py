"""Products, and what the factorizations share."""
