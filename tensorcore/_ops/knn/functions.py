"""Pairwise distances, and the exact search that `knn` and `FlatIndex` share."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans.knn import Database, Neighbours
from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.views import subview
from tensorcore._dtypes import registry
from tensorcore._ops.cast.convert import converted
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.exporting import to_native, to_scalar
from tensorcore._ops.exchange.importing import device_among, operand
from tensorcore._ops.knn.metric import Metric, as_metric
from tensorcore._ops.knn.operands import (
    BOOL,
    FLOAT64,
    UINT1,
    as_batch,
    as_matrix,
    check_width,
    plan_distances,
    result_class,
)
from tensorcore._ops.matmul.functions import matmul
from tensorcore._ops.reduce import functions as reductions

if TYPE_CHECKING:
    from tensorcore import Tensor

INT64 = registry.dtype("int64")
SAFE_SUM = 2.0**120  # rounding cannot take a float32 sum from under this to infinity


def pairwise_distance(x: object, y: object = None, metric: Metric | str = "l2") -> Tensor:
    """The distance from each row of `x` to each row of `y`, or of `x` itself.

    The operands may differ in format, and may be block-scaled. The result is float32, or float64
    if either operand is.
    """
    if isinstance(y, str | Metric):
        raise TypeError(f"the second argument is y; to measure x alone, pass metric={y!r}")
    metric = as_metric(metric)
    left = as_matrix(x, "x", device_among((x, y)))
    right = left if y is None else as_matrix(y, "y", left.device)
    check_width(left, "x", right.shape[1], "y")
    plan, backend = plan_distances(metric, (left, right)), backend_of(left.device)
    m, n = left.shape[0], right.shape[0]
    if plan.name == "inner_product" and plan.may_multiply:
        out: Any = matmul(left, right.T, dtype=plan.result, precision=plan.precision)
        if m and n:  # a matmul's partial sums can overflow though its result is in range
            may_be_needed = partial(_may_have_overflowed, left, right, out)
            backend.repair_distances(plan, left, right, out, may_be_needed)
    else:
        out = allocate_shaped(result_class(left), plan.result, (m, n), left.device)
        if m and n:
            backend.pairwise_distances(plan, left, right, out)
    return cast("Tensor", out)


def _may_have_overflowed(lhs: Any, rhs: Any, out: Any) -> bool:
    """Reads the operands or the result, whichever has fewer bytes."""
    are_plain = isinstance(lhs, Array) and isinstance(rhs, Array)
    if are_plain and 2 * (lhs.nbytes + rhs.nbytes) < out.nbytes:
        return not _peak(lhs) * _peak(rhs) * lhs.shape[1] < SAFE_SUM
    return not math.isfinite(to_scalar(reductions.sum(out)))


def _peak(rows: Array) -> float:
    return abs(float(to_scalar(reductions.max(rows)))) + abs(float(to_scalar(reductions.min(rows))))


def knn(
    queries: object, rows: object, k: int, metric: Metric | str = "l2", *, mask: object = None
) -> tuple[Tensor, Tensor]:
    """The distances and the indices of each query's `k` nearest rows, exactly.

    Nearest come first (largest, for inner_product), ties by lower index, NaN last. `mask` is true
    for the rows that may be returned. To search the same rows again, `FlatIndex` is faster.
    """
    matrix = as_matrix(rows, "rows", device_among((rows, queries, mask)))
    database = Database((backend_of(matrix.device).new_segment(matrix),), matrix.shape[0])
    return search(as_metric(metric), queries, database, k, mask)[:2]


def checked_k(k: Any, available: int, has_mask: bool = False) -> int:
    if isinstance(k, bool) or not hasattr(k, "__index__"):
        raise TypeError(f"k must be an integer, not {type(k).__name__}")
    count = operator.index(k)
    if count < 1:
        raise ValueError(f"k must be at least 1, not {count}")
    if count > available:
        limit = f"the mask allows only {available}" if has_mask else f"there are only {available}"
        raise ValueError(f"k is {count}, but {limit} rows")
    return count


def checked_mask(mask: object, rows: int, device: Device) -> tuple[Array, int]:
    """A byte for each row, and how many are true. A copy, so that the count stays right."""
    flags = operand(mask, device)
    if flags.device is not device:
        raise ValueError(f"the rows are on {device}, and the mask on {flags.device}")
    if flags.dtype is not BOOL and flags.dtype is not UINT1:
        raise TypeError(f"mask must be bool, not {flags.dtype}")
    if flags.shape != (rows,):
        raise ValueError(f"mask must have the shape ({rows},), one per row, not {flags.shape}")
    own = converted(flags, BOOL)
    return own, int(numpy.count_nonzero(to_native(own)))


def search(
    metric: Metric, queries: object, database: Database, k: int, mask: object, scores: bool = False
) -> Neighbours:
    rows = [segment.rows for segment in database.segments]
    device, flags, allowed = rows[0].device, None, database.size
    batch, is_vector = as_batch(queries, "queries", device)
    check_width(batch, "queries", rows[0].shape[1], "rows")
    if not database.size:
        raise ValueError("there are no rows to search: the index is empty")
    if mask is not None:
        flags, allowed = checked_mask(mask, database.size, device)
    k, count = checked_k(k, allowed, mask is not None), batch.shape[0]

    plan, cls = plan_distances(metric, (batch, *rows)), result_class(batch)
    found = Neighbours(
        allocate_shaped(cls, plan.result, (count, k), device),
        allocate_shaped(cls, INT64, (count, k), device),
        allocate_shaped(cls, FLOAT64, (count, k), device) if scores else None,
    )
    if count:
        backend_of(device).knn(plan, batch, database, flags, found)
    if is_vector:
        return Neighbours(*(None if result is None else subview(result, 0) for result in found))
    return found
