"""Shape, indexing, sorting and set functions, and the standard's constants."""

from math import e, inf, nan, pi

from tensorcore._interop import result_pickles  # noqa: F401
from tensorcore._ops.indexing.advanced import nonzero, take, take_along_axis
from tensorcore._ops.inspection import __array_namespace_info__
from tensorcore._ops.manipulation.assembly import (
    astype,
    concat,
    meshgrid,
    repeat,
    roll,
    stack,
    tile,
)
from tensorcore._ops.manipulation.differences import diff
from tensorcore._ops.manipulation.matrices import tril, triu
from tensorcore._ops.manipulation.shapes import (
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
from tensorcore._ops.sort.searching import isin, searchsorted
from tensorcore._ops.sort.sets import unique_all, unique_counts, unique_inverse, unique_values
from tensorcore._ops.sort.sorting import argsort, sort, topk

__array_api_version__ = "2025.12"
newaxis = None

__all__ = [
    "__array_api_version__",
    "__array_namespace_info__",
    "argsort",
    "astype",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "concat",
    "diff",
    "e",
    "expand_dims",
    "flip",
    "inf",
    "isin",
    "matrix_transpose",
    "meshgrid",
    "moveaxis",
    "nan",
    "newaxis",
    "nonzero",
    "permute_dims",
    "pi",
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
