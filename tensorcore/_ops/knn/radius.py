"""The search for every row within a radius."""

import math
import operator
from collections.abc import Iterator
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans.knn import Database, DistancePlan, Neighbours, Radius
from tensorcore._core.array import Array
from tensorcore._core.resources import usable_memory
from tensorcore._core.views import subview
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.exporting import to_native, to_scalar
from tensorcore._ops.exchange.importing import assign
from tensorcore._ops.knn.functions import INT64, new_neighbours, plan_search
from tensorcore._ops.knn.metric import Metric
from tensorcore._ops.knn.operands import result_class, row_slice
from tensorcore._ops.knn.selection import on_device

# The matches that one pass keeps. If there are more, it only counts them, and others follow.
PASS_MATCHES = 1 << 20
MATCH_BYTES = 16  # a float64 distance and an id


class Matches(NamedTuple):
    """Query i has the entries of `found` from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: Any
    found: Neighbours


def checked_radius(radius: object) -> float:
    number = to_scalar(radius) if isinstance(radius, Array) and not radius.ndim else radius
    if isinstance(number, numpy.ndarray):
        number = number[()]
    if isinstance(number, bool) or not isinstance(number, Real):
        raise TypeError(f"radius must be a number, not {type(radius).__name__}")
    if math.isnan(number):
        raise ValueError("radius must be a number, not NaN")
    return float(number)


@cache
def _matches_in_half_the_memory() -> int:
    return usable_memory() // 2 // MATCH_BYTES


def checked_limit(limit: Any) -> int:
    if limit is None:
        return _matches_in_half_the_memory()
    if isinstance(limit, bool) or not hasattr(limit, "__index__"):
        raise TypeError(f"limit must be an integer, not {type(limit).__name__}")
    if (most := operator.index(limit)) < 0:
        raise ValueError(f"limit must be at least 0, not {most}")
    return min(most, 1 << 62)


def check_total(total: int, most: int) -> None:
    if total > most:
        raise MemoryError(
            f"more than {most:,} pairs are within the radius; narrow it, ask fewer queries at a "
            "time, or raise limit= if memory can hold them"
        )


def range_search(
    metric: Metric, queries: Any, database: Database, distance: float, most: int, scores: bool
) -> Matches:
    plan, database = plan_search(metric, queries, database)
    cls, backend, count = result_class(queries), backend_of(plan.device), queries.shape[0]
    radius = _radius(plan, distance, most)

    def run(batch: Any, room: int) -> tuple[NDArray[Any], Neighbours]:
        counts = allocate_shaped(cls, INT64, batch.shape[0], plan.device, True)
        found = new_neighbours(cls, plan, (room,), True)
        if room:
            backend.range_search(plan, batch, database, radius, counts, found)
        return to_native(counts), found

    def keep(found: Neighbours, start: int, stop: int) -> None:
        for result, part in zip(results, found, strict=True):
            if result is not None:
                assign(subview(result, slice(start, stop)), subview(part, slice(stop - start)))

    counts, found = run(queries, min(PASS_MATCHES, count * database.size))
    offsets = numpy.zeros(count + 1, numpy.int64)
    numpy.cumsum(counts, out=offsets[1:])
    total = int(offsets[-1])
    check_total(total, most)
    results = new_neighbours(cls, plan, (total,), scores)
    if total <= PASS_MATCHES:
        keep(found, 0, total)
    else:
        del found
        for first, last in _passes(offsets):
            start, stop = offsets[[first, last]].tolist()
            keep(run(row_slice(queries, first, last), stop - start)[1], start, stop)
    return Matches(on_device(offsets, plan.device), results)


def _passes(offsets: NDArray[Any]) -> Iterator[tuple[int, int]]:
    """Runs of queries whose matches fit one pass, or single queries."""
    first = 0
    while first < len(offsets) - 1:
        last = int(offsets.searchsorted(offsets[first] + PASS_MATCHES, "right")) - 1
        yield first, (first := max(last, first + 1))


@in_default_float_mode
def _radius(plan: DistancePlan, distance: float, most: int) -> Radius:
    """The radius is rounded as distances are. Scores well inside or outside it need no test."""
    limits, is_least = numpy.finfo(plan.result.name), plan.name == "inner_product"
    with numpy.errstate(all="ignore"):
        distance = float(limits.dtype.type(distance))
        far = -distance if is_least else distance
        finite = min(max(far, -float(limits.max)), float(limits.max))
        slack = abs(finite) * 2**-20 + 4 * float(limits.smallest_subnormal)
        inner = _score_at(plan, min(far, finite) - slack)
        outer = _score_at(plan, max(far, finite) + slack) + 2.0**-1070
    return Radius(distance, is_least, inner, outer, most)


def _score_at(plan: DistancePlan, distance: float) -> float:
    """Inverts `distance` of _csrc/shared/metrics.h, but for the sign of an inner product."""
    if plan.name in ("hamming", "russell_rao"):
        return distance * plan.width
    if plan.name not in ("l2", "lp", "hellinger", "jensen_shannon"):
        return distance
    if distance < 0:
        return -math.inf
    if plan.name == "jensen_shannon":
        return 2 * distance * distance
    root = numpy.float64(math.sqrt(distance) if plan.squared else distance)
    root *= math.sqrt(2) if plan.name == "hellinger" else 1
    # The three ranges of _csrc/shared/norm_scores.h.
    total = root ** (plan.p if plan.name == "lp" else 2)
    if total < 2.0**-500:
        bits = numpy.float64(-2).view(numpy.uint64) - root.view(numpy.uint64)
        return float(bits.view(numpy.float64))
    return float(total * 2.0**-500 if total <= 2.0**500 else root)
