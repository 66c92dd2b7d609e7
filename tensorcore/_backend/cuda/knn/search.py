"""The exact search: a group of queries by a block of rows at a time, with no wait for the GPU."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple, NoReturn

from tensorcore._backend.cuda.knn.distances import BLOCK_VALUES, DistanceComputer, RowBlock
from tensorcore._backend.cuda.knn.matches import Matches
from tensorcore._backend.cuda.knn.prefilter import Prefilter, find_centre
from tensorcore._backend.cuda.knn.top_k import MOST_INSERTED_K, UINT64, SortedTopK, TopKBuffers
from tensorcore._backend.cuda.runtime import driver
from tensorcore._backend.cuda.runtime.launch import ENOUGH_WARPS, Launcher
from tensorcore._backend.cuda.runtime.records import CastMode
from tensorcore._backend.cuda.runtime.replay import run_recorded
from tensorcore._backend.plans.knn import Database, DistancePlan, Neighbours, Radius, Source
from tensorcore._core.array import Array
from tensorcore._core.views import reinterpreted

TABLE_BYTES = 256 << 20  # of products or ranks; large, so that launches keep ahead of the GPU
SPLIT_ROWS = 2048  # a buffer's first rows are nearly all inserted, so it must see many more
PREFILTERED_QUERIES = 33  # fewer fit one tile of measure_pairs.cu, which reads the rows once
PREFILTERED_ROWS = 1024
PREFILTERED_VALUES = 4 * BLOCK_VALUES  # in a block, whose float16 directions take 2 bytes each
# The most rows times queries, or times columns, in a search that is recorded. It bounds the number
# of launches, as does counting at least 64 for each row.
RECORDED_WORK = 1 << 28


class Segment(NamedTuple):
    rows: Any

    @property
    def prefilter(self) -> dict[str, Array]:
        return {}  # a GPU keeps nothing beside the rows


def find_neighbours(plan: DistancePlan, queries: Any, database: Database, out: Neighbours) -> None:
    """Replays a recording, unless rows must be gathered or dequantized, or CuPy must sort."""
    (count, k), (source, *others) = out.indices.shape, database.sources
    rows = source.segment.rows
    are_plain = isinstance(queries, Array) and isinstance(rows, Array) and source.positions is None
    is_small = (
        count <= ENOUGH_WARPS and source.scanned * max(count, plan.width, 64) <= RECORDED_WORK
    )
    if others or not are_plain or not is_small or k > MOST_INSERTED_K:
        _find_neighbours(DistanceComputer(plan), queries, database, out)
        return
    optional: tuple[Any, ...] = (out.scores, source.ids, source.mask)
    given = tuple([array is not None for array in optional])
    arrays = [queries, rows, out.distances, out.indices, *compress(optional, given)]
    settings = plan._replace(allocate=_no_allocator), source.allowed, source.first_id, given
    run_recorded(driver.gpu(plan.device), _plan_search, settings, arrays)


def _no_allocator(*_: object) -> NoReturn:
    """Replaces a plan's allocator, which is new at each call and so cannot be in a key."""
    raise TypeError("a recorded search allocates through its launcher")


def _plan_search(
    launcher: Launcher,
    _: CastMode,
    plan: DistancePlan,
    allowed: int,
    first_id: int,
    given: tuple[bool, ...],
    *arrays: Array,
) -> None:
    queries, rows, distances, indices, *optional = arrays
    scores, ids, mask = (optional.pop(0) if is_given else None for is_given in given)
    database = Database((Source(Segment(rows), allowed, first_id, ids, mask),))
    out = Neighbours(distances, indices, scores)
    _find_neighbours(DistanceComputer(plan, launcher), queries, database, out)


def _find_neighbours(
    computer: DistanceComputer, queries: Any, database: Database, out: Neighbours
) -> None:
    plan, (count, k) = computer.plan, out.indices.shape
    centre, group_size = None, TABLE_BYTES // (256 * k)
    if k <= MOST_INSERTED_K:
        prunes = plan.may_prefilter(k, database.size)
        centre, group_size = _centre_and_group(computer, count, database, prunes)
    for group in computer.blocks(queries, group_size):
        ranks, ids = _search(computer, centre, group, database.sources, k)
        computer.report(ranks, reinterpreted(ids, out.indices.dtype), out, group.positions)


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
    centre, group_size = _centre_and_group(computer, queries.shape[0], database, plan.may_multiply)
    for group in computer.blocks(queries, group_size):
        prefilter = None if centre is None else Prefilter(computer, centre, group)
        most = min(TABLE_BYTES // (8 * group.length), PREFILTERED_VALUES // computer.width)
        for block in computer.selected(database.sources, most):
            matches.collect(group, block, prefilter)
        if matches.count() > radius.most_matches:
            return
    matches.write()


def _centre_and_group(
    computer: DistanceComputer, queries: int, database: Database, prunes: bool
) -> tuple[Array | None, int]:
    """The prefilter's centre, if one repays, and the most queries in a group."""
    if not prunes or queries < PREFILTERED_QUERIES or database.size < PREFILTERED_ROWS:
        return None, ENOUGH_WARPS
    largest = max(database.sources, key=lambda source: source.allowed)
    centre = find_centre(computer, next(computer.blocks(largest.segment.rows)))
    return centre, min(ENOUGH_WARPS, PREFILTERED_VALUES // computer.width)


def _search(
    computer: DistanceComputer,
    centre: Array | None,
    group: RowBlock,
    sources: Sequence[Source],
    k: int,
) -> tuple[Array, Array]:
    def buffers_for(most: int) -> TopKBuffers:
        rows = min(most, max(source.scanned for source in sources))
        each = max(min(ENOUGH_WARPS // group.length, rows // (SPLIT_ROWS + 16 * k)), 1)
        return TopKBuffers(computer, group.length, each, k)

    if centre is not None:
        most = min(TABLE_BYTES // (4 * group.length), PREFILTERED_VALUES // computer.width)
        prefilter, prefiltered = Prefilter(computer, centre, group), buffers_for(most)
        for block in computer.selected(sources, most):
            prefilter.prune(block, prefiltered)
        return prefiltered.nearest()

    # Sorting a table takes several copies of it.
    is_sorted, ids_ascend = k > MOST_INSERTED_K, len(sources) == 1 and sources[0].ids is None
    most = max(TABLE_BYTES // ((64 if is_sorted else 8) * group.length), k)
    buffers = SortedTopK(computer, group.length, k, ids_ascend) if is_sorted else buffers_for(most)
    for block in computer.selected(sources, most):
        table = computer.allocate(UINT64, group.length, block.length)
        computer.pairs(table, group, block)
        buffers.offer(table, block.first_id, block.ids)
        del table  # before the next is allocated
    return buffers.nearest()
