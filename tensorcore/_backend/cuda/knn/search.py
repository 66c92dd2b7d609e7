"""The exact search: a group of queries by a block of rows at a time, with no wait for the GPU."""

from collections.abc import Iterator, Sequence
from typing import Any

from tensorcore._backend.cuda.elementwise.maps import run_map
from tensorcore._backend.cuda.knn.distances import BLOCK_VALUES, TILE_QUERIES, Lines, Measure
from tensorcore._backend.cuda.knn.prefilter import Screen, find_centre
from tensorcore._backend.cuda.knn.top_k import LONGEST_LIST, UINT64, Lists, SortedLists
from tensorcore._backend.cuda.runtime.launch import ENOUGH_WARPS, THREADS, blocks_for, launch
from tensorcore._core.array import Array
from tensorcore._core.views import subview

TABLE_BYTES = 256 << 20  # of products or ranks; large, so that launches keep ahead of the GPU
PART_ROWS = 2048  # a list's first rows are nearly all inserted, so it must see many more
SCREENED_QUERIES = TILE_QUERIES + 1  # fewer are measured directly in one reading of the rows
SCREENED_ROWS = 1024
# Each block's directions take two bytes a value.
SCREENED_VALUES = 4 * BLOCK_VALUES


def find_neighbours(
    measure: Measure,
    may_screen: bool,
    queries: Any,
    parts: Sequence[Any],
    mask: Array | None,
    distances: Array,
    indices: Array,
    keys: Array | None,
) -> None:
    """Searches the rows of all the parts, as one matrix. The results are packed."""
    (count, k), total = indices.shape, sum(part.shape[0] for part in parts)
    centre, group_size = None, ENOUGH_WARPS
    if k > LONGEST_LIST:
        group_size = TABLE_BYTES // (256 * k)
    elif may_screen and count >= SCREENED_QUERIES and total >= SCREENED_ROWS:
        largest = max(parts, key=lambda part: part.shape[0])
        centre = find_centre(measure, next(measure.blocks(largest)))
        group_size = min(group_size, SCREENED_VALUES // measure.width)

    for group in measure.blocks(queries, group_size):
        ranks, found = _search(measure, centre, group, parts, mask, k)
        run_map(subview(indices, group.span), UINT64, [(found, UINT64)])
        kernel = measure.kernel("report_nearest", DISTANCE_BITS=distances.dtype.bits)
        results = [None if out is None else subview(out, group.span) for out in (distances, keys)]
        arguments = (*results, ranks, ranks.size, measure.settings)
        launch(kernel, measure.device, blocks_for(ranks.size, THREADS), THREADS, *arguments)


def _search(
    measure: Measure,
    centre: Array | None,
    group: Lines,
    parts: Sequence[Any],
    mask: Array | None,
    k: int,
) -> tuple[Array, Array]:
    def blocks(most: int) -> Iterator[tuple[Lines, Array | None]]:
        first = 0
        for part in parts:
            for block in measure.blocks(part, most, first):
                yield block, None if mask is None else subview(mask, block.span)
            first += part.shape[0]

    def lists_for(most: int) -> Lists:
        rows = min(most, max(part.shape[0] for part in parts))
        each = max(min(ENOUGH_WARPS // group.length, rows // (PART_ROWS + 16 * k)), 1)
        return Lists(measure.device, group.length, each, k)

    if centre is not None:
        most = min(TABLE_BYTES // (4 * group.length), SCREENED_VALUES // measure.width)
        screen, screened = Screen(measure, centre, group), lists_for(most)
        for block, flags in blocks(most):
            screen.sift(block, flags, screened)
        return screened.nearest()

    # Sorting a table takes several copies of it.
    is_sorted = k > LONGEST_LIST
    most = max(TABLE_BYTES // ((64 if is_sorted else 8) * group.length), k)
    lists = SortedLists(measure.device, group.length, k) if is_sorted else lists_for(most)
    for block, flags in blocks(most):
        table = measure.allocate(UINT64, group.length, block.length)
        measure.pairs(table, group, block, flags)
        lists.offer(table, block.start)
        del table  # before the next is allocated
    return lists.nearest()
