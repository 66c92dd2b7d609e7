"""The exact search: a group of queries by a block of rows at a time, with no wait for the GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from tensorcore._backend.cuda.knn.distances import (
    BLOCK_VALUES,
    MOST_ROWS,
    DistanceComputer,
    RowBlock,
)
from tensorcore._backend.cuda.knn.matches import Matches
from tensorcore._backend.cuda.knn.prefilter import Prefilter, find_centre
from tensorcore._backend.cuda.knn.top_k import (
    MOST_INSERTED_K,
    UINT64,
    SortedTopK,
    TopKBuffers,
    unrank,
)
from tensorcore._backend.cuda.runtime import driver
from tensorcore._backend.cuda.runtime.launch import ENOUGH_WARPS, Launcher, ceiling_power, round_up
from tensorcore._backend.cuda.runtime.records import CastMode
from tensorcore._backend.cuda.runtime.replay import Variation, run_recorded
from tensorcore._backend.plans.knn import Database, DistancePlan, Neighbours, Radius, Source
from tensorcore._core.array import Array
from tensorcore._core.views import subview

TABLE_BYTES = 256 << 20  # of products or ranks; large, so that launches keep ahead of the GPU
SPLIT_ROWS = 2048  # a buffer's first rows are nearly all inserted, so it must see many more
PREFILTERED_QUERIES = 33  # fewer fit one tile of measure_pairs.cu, which reads the rows once
PREFILTERED_ROWS = 1024
PREFILTERED_VALUES = 4 * BLOCK_VALUES  # in a block, whose float16 directions take 2 bytes each
# The most rows * max(queries, columns, 64) in a search that is recorded. It bounds the number of
# launches that a recording holds.
RECORDED_WORK = 1 << 31
LEAST_CAPACITY = 1024
_NO_RESULTS = Neighbours(None, None, None)


class Segment(NamedTuple):
    rows: Any

    @property
    def prefilter(self) -> dict[str, Array]:
        return {}  # a GPU keeps nothing beside the rows


def find_neighbours(plan: DistancePlan, queries: Any, database: Database, out: Neighbours) -> None:
    """Replays a recording for each source, unless rows must be dequantized or CuPy must sort."""
    (count, k), sources = out.indices.shape, database.sources
    can_record = isinstance(queries, Array) and count <= ENOUGH_WARPS and k <= MOST_INSERTED_K
    most_rows, sizes = RECORDED_WORK // max(count, plan.width, 64), []
    for source in sources:
        sizes.append(size := source.scanned)
        can_record &= size <= most_rows and isinstance(source.segment.rows, Array)
    if not can_record:
        prunes = _prunes(plan, count, k, database.size)
        _find_neighbours(DistanceComputer(plan), queries, sources, k, prunes, None, out)
        return
    place, keyed_plan = driver.gpu(plan.device), plan._replace(allocate=_no_allocator)
    kept = plan.allocate(UINT64, (2, count, k)) if len(sources) > 1 else None
    for number, (source, size) in enumerate(zip(sources, sizes, strict=True), 1):
        prunes = _prunes(plan, count, k, source.allowed)
        results = out if number == len(sources) else _NO_RESULTS
        rows = source.segment.rows
        fixed = [queries, kept, *results]
        arrays = [*fixed, rows, source.ids, source.mask, source.positions]
        variation = Variation((size, source.first_id), len(fixed), _capacity(size, prunes))
        run_recorded(place, _plan_search, (keyed_plan, k, prunes, number == 1), arrays, variation)


def _capacity(rows: int, prunes: bool) -> int:
    """Rounds up a number of rows, so that one recording serves many sizes.

    Our kernels stop at the last true row. The prefilter's matmul covers the whole capacity, so
    there the rounding adds under a 16th. The extra rows hold anything: their products are not read.
    """
    if prunes:
        return round_up(rows, ceiling_power(rows) // 32 or 1)
    return ceiling_power(max(rows, LEAST_CAPACITY))


def _no_allocator(*_: object) -> NoReturn:
    """Replaces a plan's allocator, which is new at each call and so cannot be in a key."""
    raise TypeError("a recorded search allocates through its launcher")


def _plan_search(
    launcher: Launcher,
    _: CastMode,
    plan: DistancePlan,
    k: int,
    prunes: bool,
    is_first: bool,
    scanned: Any,
    first_id: Any,
    *arrays: Any,
) -> None:
    queries, kept, *results, rows, ids, mask, positions = arrays
    computer = DistanceComputer(plan, launcher, scanned)
    source = Source(Segment(rows), rows.shape[0], first_id, ids, mask, positions)
    if kept is not None and is_first:
        unrank(computer, kept)
    _find_neighbours(computer, queries, [source], k, prunes, kept, Neighbours(*results))


def _repays_prefilter(queries: int, rows: int) -> bool:
    return queries >= PREFILTERED_QUERIES and rows >= PREFILTERED_ROWS


def _prunes(plan: DistancePlan, queries: int, k: int, rows: int) -> bool:
    return _repays_prefilter(queries, rows) and k <= MOST_INSERTED_K and plan.may_prefilter(k, rows)


def _find_neighbours(
    computer: DistanceComputer,
    queries: Any,
    sources: Sequence[Source],
    k: int,
    prunes: bool,
    kept: Array | None,
    out: Neighbours,
) -> None:
    """`kept` has the nearest rows of earlier sources, and gets these. `out` may have no arrays."""
    centre, group_size = _centre_and_group(computer, sources, prunes)
    if k > MOST_INSERTED_K:
        group_size = TABLE_BYTES // (256 * k)
    for group in computer.blocks(queries, group_size):
        nearest: SortedTopK | TopKBuffers
        if k > MOST_INSERTED_K:
            nearest = _sort(computer, group, sources, k)
        else:
            if kept is None:
                nearest = TopKBuffers.empty(computer, group.length, 1, k)
            else:
                nearest = TopKBuffers(computer, subview(kept, (slice(2), group.positions)), k)
            _search(computer, centre, group, sources, nearest)
        if out.indices is not None:
            computer.report(nearest.ranks, nearest.indices, out, group.positions)


def find_matches(
    plan: DistancePlan,
    queries: Any,
    database: Database,
    radius: Radius,
    counts: Array,
    out: Neighbours,
) -> None:
    """Waits for the GPU after each group of queries, to learn how many pairs have matched."""
    computer = DistanceComputer(plan)
    matches = Matches(computer, radius, counts, out)
    prunes = _repays_prefilter(queries.shape[0], database.size) and plan.may_multiply
    centre, group_size = _centre_and_group(computer, database.sources, prunes)
    for group in computer.blocks(queries, group_size):
        prefilter = None if centre is None else Prefilter(computer, centre, group)
        most = min(TABLE_BYTES // (8 * group.length), PREFILTERED_VALUES // computer.width)
        for block in computer.selected(database.sources, most):
            matches.collect(group, block, prefilter)
        if matches.count() > radius.most_matches:
            return
    matches.write()


def _centre_and_group(
    computer: DistanceComputer, sources: Sequence[Source], prunes: bool
) -> tuple[Array | None, int]:
    """The prefilter's centre, if there is one, and the most queries in a group."""
    if not prunes:
        return None, ENOUGH_WARPS
    largest = max(sources, key=lambda source: source.allowed)
    centre = find_centre(computer, next(computer.selected([largest], MOST_ROWS)))
    return centre, min(ENOUGH_WARPS, PREFILTERED_VALUES // computer.width)


def _search(
    computer: DistanceComputer,
    centre: Array | None,
    group: RowBlock,
    sources: Sequence[Source],
    nearest: TopKBuffers,
) -> None:
    most, k = TABLE_BYTES // (8 * group.length), nearest.k
    if centre is not None:
        most = min(2 * most, PREFILTERED_VALUES // computer.width)
    rows = min(most, max(source.scanned for source in sources))
    splits = min(ENOUGH_WARPS // group.length, rows // (SPLIT_ROWS + 16 * k))
    buffers = TopKBuffers.empty(computer, group.length, splits, k) if splits > 1 else nearest
    if centre is None:
        _offer_each(computer, group, sources, most, buffers)
    else:
        prefilter = Prefilter(computer, centre, group)
        for block in computer.selected(sources, most):
            prefilter.prune(block, buffers)
    if buffers is not nearest:
        nearest.merge(buffers)


def _sort(
    computer: DistanceComputer, group: RowBlock, sources: Sequence[Source], k: int
) -> SortedTopK:
    ids_ascend = len(sources) == 1 and sources[0].ids is None
    nearest = SortedTopK(computer, group.length, k, ids_ascend)
    # Sorting a table takes several copies of it.
    _offer_each(computer, group, sources, max(TABLE_BYTES // (64 * group.length), k), nearest)
    return nearest


def _offer_each(
    computer: DistanceComputer,
    group: RowBlock,
    sources: Sequence[Source],
    most: int,
    buffers: SortedTopK | TopKBuffers,
) -> None:
    for block in computer.selected(sources, most):
        table = computer.allocate(UINT64, group.length, block.length)
        computer.pairs(table, group, block)
        buffers.offer(table, block)
        del table  # before the next is allocated
