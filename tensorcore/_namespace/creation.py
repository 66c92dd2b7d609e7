"""Creation and sampling."""

from tensorcore._creation import asarray, empty, frombuffer, zeros

__all__ = ["asarray", "empty", "frombuffer", "zeros"]
