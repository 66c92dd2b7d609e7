"""Pairwise distances, and the exact search that `knn` and `FlatIndex` share."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans.knn import Database, DistancePlan, Neighbours, Source
from tensorcore._core.array import Array
from tensorcore._core.views import subview
from tensorcore._dtypes import registry
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.exchange.importing import device_among
from tensorcore._ops.knn.metric import Metric, as_metric
from tensorcore._ops.knn.operands import (
    FLOAT64,
    as_batch,
    as_matrix,
    check_width,
    plan_distances,
    result_class,
)
from tensorcore._ops.knn.selection import checked_mask, restricted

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
        from tensorcore._ops.matmul.functions import matmul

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
    from tensorcore._ops.reduce import functions as reductions

    are_plain = isinstance(lhs, Array) and isinstance(rhs, Array)
    if are_plain and 2 * (lhs.nbytes + rhs.nbytes) < out.nbytes:
        return not _peak(lhs) * _peak(rhs) * lhs.shape[1] < SAFE_SUM
    return not math.isfinite(to_scalar(reductions.sum(out)))


def _peak(rows: Array) -> float:
    from tensorcore._ops.reduce import functions as reductions

    return abs(float(to_scalar(reductions.max(rows)))) + abs(float(to_scalar(reductions.min(rows))))


def knn(
    queries: object, rows: object, k: int, metric: Metric | str = "l2", *, mask: object = None
) -> tuple[Tensor, Tensor]:
    """The distances and the indices of each query's `k` nearest rows, exactly.

    Nearest come first (largest, for inner_product), ties by lower index, NaN last. `mask` is true
    for the rows that may be returned. To search the same rows again, `FlatIndex` is faster.
    """
    matrix, metric = as_matrix(rows, "rows", device_among((rows, queries, mask))), as_metric(metric)
    batch, is_vector = as_batch(queries, "queries", matrix.device)
    check_width(batch, "queries", matrix.shape[1], "rows")
    if not matrix.shape[0]:
        raise ValueError("there are no rows to search")
    source = Source(backend_of(matrix.device).new_segment(matrix), matrix.shape[0])
    if mask is not None:
        flags = checked_mask(mask, matrix.shape[0], matrix.device)
        source = restricted(source, flags, batch.shape[0])
    k = checked_k(k, source.allowed, shortage(mask))
    found = search(metric, batch, Database((source,)), k)
    return (first_of(found) if is_vector else found)[:2]


def shortage(mask: object, among: object = None) -> str:
    """How to say that too few rows qualify."""
    if among is not None:
        return "the filter allows only {} rows; partial=True returns those"
    return "there are only {} rows" if mask is None else "the mask allows only {} rows"


def checked_k(k: Any, available: int, too_few: str, partial: bool = False) -> int:
    if isinstance(k, bool) or not hasattr(k, "__index__"):
        raise TypeError(f"k must be an integer, not {type(k).__name__}")
    count = operator.index(k)
    if count < 1:
        raise ValueError(f"k must be at least 1, not {count}")
    if count > available and not partial:
        raise ValueError(f"k is {count}, but {too_few.format(available)}")
    return min(count, available)


def plan_search(metric: Metric, queries: Any, database: Database) -> tuple[DistancePlan, Database]:
    """Sources that allow no row are dropped, though their formats still choose the result's."""
    operands, is_useful = [queries], True
    for source in database.sources:
        operands.append(source.segment.rows)
        is_useful &= source.allowed > 0
    if not is_useful:
        database = database._replace(sources=tuple(s for s in database.sources if s.allowed))
    return plan_distances(metric, operands), database


def new_neighbours(
    cls: type[Array], plan: DistancePlan, shape: tuple[int, ...], scores: bool
) -> Neighbours:
    return Neighbours(
        allocate_shaped(cls, plan.result, shape, plan.device),
        allocate_shaped(cls, INT64, shape, plan.device),
        allocate_shaped(cls, FLOAT64, shape, plan.device) if scores else None,
    )


def search(
    metric: Metric, queries: Any, database: Database, k: int, scores: bool = False
) -> Neighbours:
    """For a matrix of queries, and a `k` that the database can fill."""
    plan, database = plan_search(metric, queries, database)
    shape = (queries.shape[0], k)
    found = new_neighbours(result_class(queries), plan, shape, scores)
    if all(shape):
        backend_of(plan.device).knn(plan, queries, database, found)
    return found


def first_of(found: Neighbours) -> Neighbours:
    distances, indices, scores = found
    first_scores = None if scores is None else subview(scores, 0)
    return Neighbours(subview(distances, 0), subview(indices, 0), first_scores)
