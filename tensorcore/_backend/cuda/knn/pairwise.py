"""Fills a matrix of distances: directly, or on the tensor cores if the precision allows them."""

from typing import Any

from tensorcore._backend.cuda.knn.distances import BLOCK_VALUES, FLOAT32, DistanceComputer, RowBlock
from tensorcore._backend.cuda.knn.prefilter import (
    Directions,
    find_centre,
    find_directions,
    multiply,
    padded,
)
from tensorcore._backend.plans.knn import DistancePlan
from tensorcore._core.array import Array
from tensorcore._core.views import subview

PRODUCT_BYTES = 256 << 20
MOST_QUERIES = 4096  # in a group
# With fewer rows on either side, or fewer pairs, the matmuls do not repay their launches.
FEWEST_ROWS, FEWEST_PAIRS = 33, 1 << 15
SUMMED_COLUMNS = 512  # by one matmul, whose error grows with their number


def fill_distances(plan: DistancePlan, queries: Any, rows: Any, out: Array) -> None:
    computer = DistanceComputer(plan)
    is_large = min(out.shape) >= FEWEST_ROWS and out.size >= FEWEST_PAIRS
    if plan.may_multiply and plan.precision != "float32" and is_large:
        _fill_by_matmul(computer, queries, rows, out)
        return
    for group in computer.blocks(queries):
        for block in computer.blocks(rows):
            computer.pairs(subview(out, (group.positions, block.positions)), group, block)


def _fill_by_matmul(computer: DistanceComputer, queries: Any, rows: Any, out: Array) -> None:
    centre = find_centre(computer, next(computer.blocks(rows)))
    most, terms = 2 * BLOCK_VALUES // computer.width, len(_columns_of_terms(computer.width))
    for group in computer.blocks(queries, min(most, MOST_QUERIES)):
        own = find_directions(computer, centre, group, are_queries=True, split=True)
        for block in computer.blocks(rows, min(most, PRODUCT_BYTES // (4 * terms * group.length))):
            part = subview(out, (group.positions, block.positions))
            _fill_block(computer, centre, part, group, own, block)


def _columns_of_terms(width: int) -> list[tuple[slice, slice]]:
    """Of the queries' split directions and of the rows': the cross terms, then the leading ones."""
    half = padded(width)
    runs = [(at, min(at + SUMMED_COLUMNS, half)) for at in range(0, half, SUMMED_COLUMNS)]
    leading = [(slice(start, end), slice(half + start, half + end)) for start, end in runs]
    return [(slice(None), slice(None)), *leading]


def _fill_block(
    computer: DistanceComputer,
    centre: Array,
    out: Array,
    queries: RowBlock,
    own: Directions,
    rows: RowBlock,
) -> None:
    theirs, width = find_directions(computer, centre, rows, split=True), computer.width
    terms, stride = _columns_of_terms(width), padded(rows.length)
    products = computer.allocate(FLOAT32, len(terms), queries.length, stride)
    for term, (left, right) in enumerate(terms):
        operands = subview(own.codes, (..., left)), subview(theirs.codes, (..., right))
        multiply(computer, subview(products, term), *operands)
    cosine_error = (min(width, SUMMED_COLUMNS) + width / 512 + 64) * 2.0**-21
    computer.run(
        computer.kernel("finish_distances", QUERIES=queries.stored, ROWS=rows.stored),
        out.size,
        *(out, products, stride, len(terms), cosine_error),
        *(queries.values, queries.terms, own.lengths, rows.values, rows.terms, theirs.lengths),
        computer.settings,
    )
