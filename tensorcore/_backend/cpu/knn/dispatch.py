"""The CPU's entry points. They choose between direct distances and the matmul prefilter."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from tensorcore._backend.cpu.knn.distances import DistanceComputer, Segment
from tensorcore._backend.cpu.knn.pairwise import fill_distances
from tensorcore._backend.cpu.knn.prefilter import Origin, encode_segment
from tensorcore._backend.cpu.knn.search import find_neighbours
from tensorcore._backend.plans.knn import Database, DistancePlan, Neighbours
from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_numpy
from tensorcore._dtypes.float_mode import in_default_float_mode

SAMPLE_ROWS = 63
SAMPLE_VALUES = 1 << 18
# With fewer queries or multiplications, a matmul does not repay encoding the rows for it.
MATMUL_QUERIES = 4
MATMUL_WORK = 1 << 21


def pairwise_distances(plan: DistancePlan, x: Any, y: Any, out: Array) -> None:
    computer, rows, origin = DistanceComputer(plan), Segment(y), None
    if plan.result.bits == 32 and _repays_matmul(plan, min(out.shape), max(out.shape)):
        origin = _find_origin(plan, computer, [rows])
    fill_distances(computer, origin, Segment(x), rows, out)


def repair_distances(
    plan: DistancePlan, x: Any, y: Any, out: Array, may_be_needed: Callable[[], bool]
) -> None:
    if may_be_needed():
        fill_distances(DistanceComputer(plan), None, Segment(x), Segment(y), out, repairs=True)


def knn(
    plan: DistancePlan, queries: Any, database: Database, mask: Array | None, out: Neighbours
) -> None:
    segments: tuple[Any, ...] = database.segments
    computer, origin, (count, k) = DistanceComputer(plan), database.origin, out.indices.shape
    if not plan.may_prefilter(k, database.size):
        origin = None
    elif database.precision is None:
        if _repays_matmul(plan, count, database.size):
            origin = _find_origin(plan, computer, segments)
    elif database.precision != plan.precision:
        # The stored codes and error bounds describe rows that were rounded another way.
        segments = tuple(Segment(segment.rows) for segment in segments)
    find_neighbours(computer, origin, Segment(queries), segments, mask, *out)


def build_prefilter(
    plan: DistancePlan, segments: Sequence[Segment], origin: Origin | None, share: float
) -> Origin:
    computer = DistanceComputer(plan)
    origin = origin or _find_origin(plan, computer, segments)
    for segment in segments:
        encode_segment(computer, origin, segment, share * segment.rows.nbytes / len(segment))
    return origin


def _repays_matmul(plan: DistancePlan, queries: int, rows: int) -> bool:
    is_large = queries * rows * (plan.width + 32) >= MATMUL_WORK
    return plan.may_multiply and queries >= MATMUL_QUERIES and is_large


@in_default_float_mode
def _find_origin(
    plan: DistancePlan, computer: DistanceComputer, segments: Sequence[Segment]
) -> Origin:
    """Any origin gives the same neighbours. Medians keep bounds tight despite outliers."""
    total = sum(map(len, segments))
    count = max(1, min(total, SAMPLE_ROWS, SAMPLE_VALUES // plan.width))
    positions = numpy.arange(count) * total // count
    loaded, done = numpy.zeros((count, computer.row_length)), 0
    for segment in segments:
        inside = positions[(positions >= 0) & (positions < len(segment))]
        computer.load(segment, inside.tolist(), view_of_numpy(Array, loaded[done:]))
        done, positions = done + len(inside), positions - len(segment)

    # NumPy 2.4 crashes if memory runs out as it buffers a strided or broadcast operand.
    sample, centre = loaded[:, : plan.width].copy(), numpy.zeros(computer.row_length)
    with numpy.errstate(all="ignore"):
        if plan.name in ("cosine", "correlation"):
            lengths = numpy.sqrt(numpy.square(sample).sum(axis=1, keepdims=True))
            sample = sample / lengths.repeat(plan.width, axis=1)
        sample = sample[numpy.isfinite(sample).all(axis=1)]
        if not len(sample):
            return Origin(computer, view_of_numpy(Array, centre), 1.0)
        centre[: plan.width] = numpy.sort(sample, axis=0)[len(sample) // 2]
        if plan.name == "correlation":  # a centre with a mean would loosen every bound
            centre[: plan.width] -= centre[: plan.width].mean()
        sample -= numpy.tile(centre[: plan.width], (len(sample), 1))
        spreads = numpy.abs(sample).max(axis=1)
    spreads = numpy.sort(spreads[spreads > 0])
    spread = spreads[len(spreads) // 2] if len(spreads) else numpy.abs(centre).max()
    exponent = min(max(math.frexp(spread)[1], -120), 120)
    return Origin(computer, view_of_numpy(Array, centre), math.ldexp(1, -exponent))
