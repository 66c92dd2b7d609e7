"""Shape, indexing, sorting and set functions."""

from tensorcore._ops.assembly import concat, meshgrid, repeat, roll, stack, tile
from tensorcore._ops.indexing import nonzero, take, take_along_axis
from tensorcore._ops.matrices import tril, triu
from tensorcore._ops.searching import isin, searchsorted
from tensorcore._ops.sets import unique_all, unique_counts, unique_inverse, unique_values
from tensorcore._ops.shapes import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
    unstack,
)
from tensorcore._ops.sorting import argsort, sort, topk

__all__ = [
    "argsort",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "isin",
    "matrix_transpose",
    "meshgrid",
    "moveaxis",
    "nonzero",
    "permute_dims",
    "repeat",
    "reshape",
    "roll",
    "searchsorted",
    "sort",
    "squeeze",
    "stack",
    "take",
    "take_along_axis",
    "tile",
    "topk",
    "tril",
    "triu",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
]
