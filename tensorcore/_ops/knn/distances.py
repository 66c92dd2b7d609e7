"""Pairwise distances, and the exact search that `knn` and `FlatIndex` share."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from tensorcore._backend.cpu.knn.distances import RowSet
from tensorcore._backend.cpu.knn.pairwise import fill_distances
from tensorcore._backend.cpu.knn.prefilter import Origin
from tensorcore._backend.cpu.knn.search import find_neighbours
from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.views import subview
from tensorcore._dtypes import registry
from tensorcore._ops.cast.convert import converted
from tensorcore._ops.exchange.exporting import to_native, to_scalar
from tensorcore._ops.exchange.importing import device_among, operand
from tensorcore._ops.knn.metric import Metric, as_metric
from tensorcore._ops.knn.operands import (
    BOOL,
    FLOAT32,
    FLOAT64,
    UINT1,
    Plan,
    as_matrix,
    as_rows,
    check_width,
    row_set,
)
from tensorcore._ops.matmul.functions import matmul
from tensorcore._ops.reduce import functions as reductions

INT64 = registry.dtype("int64")
# When k is more than this share of the rows, screening would spare too few of them.
SCREENED_SHARE = 1 / 20
SAFE_SUM = 2.0**120  # rounding cannot take a float32 sum from under this to infinity


class Found(NamedTuple):
    distances: Any
    indices: Any
    keys: Any  # the float64 values that were ranked, least first; None unless asked for


def pairwise_distance(x: object, y: object = None, metric: Metric | str = "l2") -> Any:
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
    plan, m, n = Plan(metric, (left, right)), left.shape[0], right.shape[0]
    is_product = plan.name == "inner_product" and plan.may_multiply
    if is_product:
        out = matmul(left, right.T, dtype=plan.result, precision=plan.precision)
    else:
        out = plan.allocate(plan.result, m, n)
    if not (m and n):
        return out
    # A product's partial sums can overflow where its result would not, so those are repaired.
    if plan.on_gpu:
        from tensorcore._backend.cuda.knn import distances as measuring

        fill = measuring.repair_distances if is_product else measuring.fill_distances
        fill(plan.gpu_measure(), left, right, out)
    elif not is_product:
        rows = row_set(right)
        multiplies = plan.result is FLOAT32 and plan.repays_product(min(m, n), max(m, n))
        origin = plan.find_origin([rows]) if multiplies else None
        fill_distances(plan.ruler, origin, row_set(left), rows, out)
    elif _may_have_overflowed(left, right, out):
        fill_distances(plan.ruler, None, row_set(left), row_set(right), out, repairs=True)
    return out


def _may_have_overflowed(left: Any, right: Any, product: Any) -> bool:
    """Reads the factors or their product, whichever is less."""
    are_plain = isinstance(left, Array) and isinstance(right, Array)
    if are_plain and 2 * (left.nbytes + right.nbytes) < product.nbytes:
        return not _peak(left) * _peak(right) * left.shape[1] < SAFE_SUM
    return not math.isfinite(to_scalar(reductions.sum(product)))


def _peak(rows: Array) -> float:
    return abs(float(to_scalar(reductions.max(rows)))) + abs(float(to_scalar(reductions.min(rows))))


def knn(
    queries: object, rows: object, k: int, metric: Metric | str = "l2", *, mask: object = None
) -> tuple[Any, Any]:
    """The distances and the indices of each query's `k` nearest rows, exactly.

    Nearest come first (largest, for inner_product), ties by lower index, NaN last. `mask` is true
    for the rows that may be returned. To search the same rows again, `FlatIndex` is faster.
    """
    parts = (row_set(as_matrix(rows, "rows", device_among((rows, queries, mask)))),)

    def prepare(plan: Plan, count: int) -> tuple[Origin | None, tuple[RowSet, ...]]:
        return plan.find_origin(parts) if plan.repays_product(count, len(parts[0])) else None, parts

    return search(as_metric(metric), queries, parts, k, mask, prepare)[:2]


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
    metric: Metric,
    queries: object,
    parts: tuple[RowSet, ...],
    k: int,
    mask: object,
    prepare: Callable[[Plan, int], tuple[Origin | None, tuple[RowSet, ...]]],
    with_keys: bool = False,
) -> Found:
    """`prepare(plan, number of queries)` gives the origin to screen from, and the parts for it."""
    device = parts[0].rows.device
    given = as_rows(queries, "queries", device)
    asked = as_matrix(given[None] if given.ndim == 1 else given, "queries")
    check_width(asked, "queries", parts[0].rows.shape[1], "rows")
    allowed = total = sum(map(len, parts))
    if not total:
        raise ValueError("there are no rows to search: the index is empty")
    flags = None
    if mask is not None:
        flags, allowed = checked_mask(mask, total, device)
    k, count = checked_k(k, allowed, mask is not None), asked.shape[0]

    plan = Plan(metric, (asked, *(part.rows for part in parts)))
    found = Found(
        plan.allocate(plan.result, count, k),
        plan.allocate(INT64, count, k),
        plan.allocate(FLOAT64, count, k) if with_keys else None,
    )
    may_screen = plan.may_multiply and k <= SCREENED_SHARE * total
    if count and plan.on_gpu:
        from tensorcore._backend.cuda.knn import search as neighbours

        rows = [part.rows for part in parts]
        neighbours.find_neighbours(plan.gpu_measure(), may_screen, asked, rows, flags, *found)
    elif count:
        origin, parts = prepare(plan, count) if may_screen else (None, parts)
        find_neighbours(plan.ruler, origin, row_set(asked), parts, flags, *found)
    if given.ndim == 1:
        return Found(*(None if result is None else subview(result, 0) for result in found))
    return found
