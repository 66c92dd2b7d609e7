"""Creation."""

from tensorcore._core.options import CreationOptions as CreationOptions
from tensorcore._tensor.creation import (
    arange as arange,
    asarray as asarray,
    empty as empty,
    empty_like as empty_like,
    eye as eye,
    frombuffer as frombuffer,
    full as full,
    full_like as full_like,
    linspace as linspace,
    ones as ones,
    ones_like as ones_like,
    zeros as zeros,
    zeros_like as zeros_like,
)
