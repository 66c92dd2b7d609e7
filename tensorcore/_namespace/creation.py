"""Creation."""

from tensorcore._core.options import CreationOptions
from tensorcore._tensor.creation import (
    arange,
    asarray,
    empty,
    empty_like,
    eye,
    frombuffer,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)

__all__ = [
    "CreationOptions",
    "arange",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "frombuffer",
    "full",
    "full_like",
    "linspace",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]
