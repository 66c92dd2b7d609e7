"""The exact search: a group of queries by a block of rows at a time, with no wait for the GPU."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensorcore._backend.cuda.elementwise.maps import run_map
from tensorcore._backend.cuda.knn.distances import BLOCK_VALUES, DistanceComputer, RowBlock
from tensorcore._backend.cuda.knn.prefilter import Prefilter, find_centre
from tensorcore._backend.cuda.knn.top_k import MOST_INSERTED_K, UINT64, SortedTopK, TopKBuffers
from tensorcore._backend.cuda.runtime.launch import ENOUGH_WARPS
from tensorcore._backend.plans.knn import Database, DistancePlan, Neighbours
from tensorcore._core.array import Array
from tensorcore._core.views import subview

TABLE_BYTES = 256 << 20  # of products or ranks; large, so that launches keep ahead of the GPU
SPLIT_ROWS = 2048  # a buffer's first rows are nearly all inserted, so it must see many more
PREFILTERED_QUERIES = 33  # fewer fit one tile of measure_pairs.cu, which reads the rows once
PREFILTERED_ROWS = 1024
PREFILTERED_VALUES = 4 * BLOCK_VALUES  # in a block, whose float16 directions take 2 bytes each


class Segment(NamedTuple):
    rows: Any  # a GPU keeps nothing beside them


def find_neighbours(
    plan: DistancePlan, queries: Any, database: Database, mask: Array | None, out: Neighbours
) -> None:
    computer, matrices = DistanceComputer(plan), [segment.rows for segment in database.segments]
    (distances, indices, scores), (count, k), total = out, out.indices.shape, database.size
    is_large = count >= PREFILTERED_QUERIES and total >= PREFILTERED_ROWS
    centre, group_size = None, ENOUGH_WARPS
    if k > MOST_INSERTED_K:
        group_size = TABLE_BYTES // (256 * k)
    elif is_large and plan.may_prefilter(k, total):
        largest = max(matrices, key=lambda matrix: matrix.shape[0])
        centre = find_centre(computer, next(computer.blocks(largest)))
        group_size = min(group_size, PREFILTERED_VALUES // computer.width)

    for group in computer.blocks(queries, group_size):
        ranks, found = _search(computer, centre, group, matrices, mask, k)
        run_map(subview(indices, group.positions), UINT64, [(found, UINT64)])
        kernel = computer.kernel("report_nearest", DISTANCE_BITS=distances.dtype.bits)
        results = [x if x is None else subview(x, group.positions) for x in (distances, scores)]
        computer.run(kernel, ranks.size, *results, ranks, ranks.size, computer.settings)


def _search(
    computer: DistanceComputer,
    centre: Array | None,
    group: RowBlock,
    matrices: Sequence[Any],
    mask: Array | None,
    k: int,
) -> tuple[Array, Array]:
    def blocks(most: int) -> Iterator[tuple[RowBlock, Array | None]]:
        first = 0
        for matrix in matrices:
            for block in computer.blocks(matrix, most, first):
                yield block, None if mask is None else subview(mask, block.positions)
            first += matrix.shape[0]

    def buffers_for(most: int) -> TopKBuffers:
        rows = min(most, max(matrix.shape[0] for matrix in matrices))
        each = max(min(ENOUGH_WARPS // group.length, rows // (SPLIT_ROWS + 16 * k)), 1)
        return TopKBuffers(computer.device, group.length, each, k)

    if centre is not None:
        most = min(TABLE_BYTES // (4 * group.length), PREFILTERED_VALUES // computer.width)
        prefilter, prefiltered = Prefilter(computer, centre, group), buffers_for(most)
        for block, flags in blocks(most):
            prefilter.prune(block, flags, prefiltered)
        return prefiltered.nearest()

    # Sorting a table takes several copies of it.
    is_sorted = k > MOST_INSERTED_K
    most = max(TABLE_BYTES // ((64 if is_sorted else 8) * group.length), k)
    buffers = SortedTopK(computer.device, group.length, k) if is_sorted else buffers_for(most)
    for block, flags in blocks(most):
        table = computer.allocate(UINT64, group.length, block.length)
        computer.pairs(table, group, block, flags)
        buffers.offer(table, block.start)
        del table  # before the next is allocated
    return buffers.nearest()
