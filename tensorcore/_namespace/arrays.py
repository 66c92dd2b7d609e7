"""Shape, indexing, sorting and set functions, and the standard's constants."""

from math import e as e, inf as inf, nan as nan, pi as pi

from tensorcore._interop import result_pickles  # noqa: F401
from tensorcore._interop.publishing import publish as _publish
from tensorcore._ops.elementwise.closeness import allclose as allclose, isclose as isclose
from tensorcore._ops.indexing.add_at import add_at as add_at
from tensorcore._ops.indexing.advanced import (
    nonzero as nonzero,
    put_along_axis as put_along_axis,
    take as take,
    take_along_axis as take_along_axis,
)
from tensorcore._ops.indexing.one_hot import one_hot as one_hot
from tensorcore._ops.inspection import __array_namespace_info__ as __array_namespace_info__
from tensorcore._ops.manipulation.assembly import (
    astype as astype,
    concat as concat,
    meshgrid as meshgrid,
    repeat as repeat,
    roll as roll,
    stack as stack,
    tile as tile,
)
from tensorcore._ops.manipulation.differences import diff as diff
from tensorcore._ops.manipulation.matrices import tril as tril, triu as triu
from tensorcore._ops.manipulation.padding import pad as pad
from tensorcore._ops.manipulation.shapes import (
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to,
    expand_dims as expand_dims,
    flip as flip,
    matrix_transpose as matrix_transpose,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    reshape as reshape,
    split as split,
    squeeze as squeeze,
    unstack as unstack,
)
from tensorcore._ops.sort.searching import isin as isin, searchsorted as searchsorted
from tensorcore._ops.sort.sets import (
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from tensorcore._ops.sort.sorting import argsort as argsort, sort as sort, topk as topk

__array_api_version__ = "2025.12"
newaxis = None

_publish("tensorcore", globals())
