"""Shape, indexing, sorting and set functions."""

__all__: list[str] = []
