"""Moving, picking and ordering values, which never changes them."""
