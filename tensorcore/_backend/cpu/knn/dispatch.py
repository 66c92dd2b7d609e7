"""The CPU's entry points. They choose between direct distances and the matmul prefilter."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from tensorcore._backend.cpu.knn import few_rows
from tensorcore._backend.cpu.knn.distances import DistanceComputer, Segment
from tensorcore._backend.cpu.knn.matches import Matches
from tensorcore._backend.cpu.knn.pairwise import fill_distances
from tensorcore._backend.cpu.knn.prefilter import Origin, attach_prefilter, encode_segment
from tensorcore._backend.cpu.knn.search import find_matches, find_neighbours
from tensorcore._backend.plans.knn import Database, DistancePlan, Neighbours, Radius, Source
from tensorcore._core.array import Array
from tensorcore._core.buffers import numpy_view, view_of_numpy
from tensorcore._dtypes.float_mode import in_default_float_mode

SAMPLE_ROWS = 63
SAMPLE_VALUES = 1 << 18
# With fewer queries or multiplications, a matmul does not repay encoding the rows for it.
MATMUL_QUERIES = 4
MATMUL_WORK = 1 << 21
# Few rows are packed as int16, for the L2 cache, and kept as float64.
FEW_ROWS_VALUES = 1 << 19
FEW_ROWS_COLUMNS = 1 << 12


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


def knn(plan: DistancePlan, queries: Any, database: Database, out: Neighbours) -> None:
    computer, asked, (count, k) = DistanceComputer(plan), Segment(queries), out.indices.shape
    origin, sources, rows = None, database.sources, database.size
    if _has_few_rows(plan, count, rows, k):
        centred = database.origin or _find_origin(plan, computer, _segments(database))
        if few_rows.find_among_few(computer, centred, asked, database, *out):
            return
    if plan.may_prefilter(k, rows):
        origin, sources = _prefiltered(plan, computer, count, database)
    find_neighbours(computer, origin, asked, sources, *out)


def range_search(
    plan: DistancePlan,
    queries: Any,
    database: Database,
    radius: Radius,
    counts: Array,
    out: Neighbours,
) -> None:
    computer, origin, sources = DistanceComputer(plan), None, database.sources
    if plan.may_multiply:
        origin, sources = _prefiltered(plan, computer, queries.shape[0], database)
    matches = Matches(computer, radius, counts, out)
    find_matches(computer, origin, Segment(queries), sources, matches)
    matches.write()


def _segments(database: Database) -> list[Any]:
    return [source.segment for source in database.sources]


def _has_few_rows(plan: DistancePlan, queries: int, rows: int, k: int) -> bool:
    if queries < max(rows, 64):
        return False
    fits = rows <= few_rows.MOST_ROWS and rows * plan.width <= FEW_ROWS_VALUES
    prunes = k <= min(few_rows.MOST_K, rows // 2) and plan.width <= FEW_ROWS_COLUMNS
    return fits and prunes and _repays_matmul(plan, queries, rows)


def _prefiltered(
    plan: DistancePlan, computer: DistanceComputer, queries: int, database: Database
) -> tuple[Origin | None, tuple[Source, ...]]:
    sources = database.sources
    if database.origin is None:
        repays = _repays_matmul(plan, queries, database.size)
        return _find_origin(plan, computer, _segments(database)) if repays else None, sources
    if database.precision != plan.precision:
        # The stored codes and error bounds describe rows that were rounded another way.
        sources = tuple(each._replace(segment=Segment(each.segment.rows)) for each in sources)
    return database.origin, sources


def restore_prefilter(
    plan: DistancePlan,
    segments: Sequence[Segment],
    arrays: Sequence[dict[str, Array]],
    centre: Array,
    unit: float,
) -> Origin:
    computer = DistanceComputer(plan)
    for segment, own in zip(segments, arrays, strict=True):
        if own:
            attach_prefilter(segment, own)
    padded = numpy.zeros(computer.row_length)
    padded[: plan.width] = numpy_view(centre, padded.dtype)
    return Origin(computer, view_of_numpy(Array, padded), unit)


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
