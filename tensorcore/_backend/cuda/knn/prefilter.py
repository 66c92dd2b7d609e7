"""Rules most rows out by a float16 product on the tensor cores, and measures only the rest."""

from typing import NamedTuple

from tensorcore._backend.cuda.knn.distances import FLOAT32, FLOAT64, Lines, Measure
from tensorcore._backend.cuda.knn.top_k import Lists
from tensorcore._backend.cuda.matmul.dispatch import multiply
from tensorcore._backend.cuda.runtime.launch import THREADS, WARP, blocks_for, launch, round_up
from tensorcore._core.array import Array
from tensorcore._core.views import subview
from tensorcore._dtypes.registry import dtype

FLOAT16 = dtype("float16")


class Directions(NamedTuple):
    codes: Array
    lengths: Array
    offsets: Array | None


def _padded(count: int) -> int:
    """Tensor cores want each line to start on 16 bytes."""
    return round_up(count, 8)


def find_centre(measure: Measure, rows: Lines) -> Array:
    centre = measure.allocate(FLOAT64, measure.width)
    kernel = measure.kernel("find_centre", ROWS=rows.stored)
    blocks = blocks_for(measure.width * WARP, THREADS)
    launch(kernel, measure.device, blocks, THREADS, centre, rows.values, rows.terms)
    return centre


class Screen:
    """For one group of queries."""

    def __init__(self, measure: Measure, centre: Array, queries: Lines) -> None:
        self.measure, self.centre, self.queries = measure, centre, queries
        self.own = self._directions(queries, measure.allocate(FLOAT64, queries.length))

    def _directions(self, lines: Lines, offsets: Array | None) -> Directions:
        measure, width = self.measure, _padded(self.measure.width)
        codes = measure.allocate(FLOAT16, lines.length, width)
        lengths = measure.allocate(FLOAT64, lines.length)
        kernel = measure.kernel("find_directions", ROWS=lines.stored)
        arguments = (codes, width, lengths, offsets, lines.values, lines.terms, self.centre)
        blocks = blocks_for(lines.length * WARP, THREADS)
        launch(kernel, measure.device, blocks, THREADS, *arguments)
        return Directions(codes, lengths, offsets)

    def sift(self, rows: Lines, mask: Array | None, lists: Lists) -> None:
        measure, queries, theirs = self.measure, self.queries, self._directions(rows, None)
        products = measure.allocate(FLOAT32, queries.length, _padded(rows.length))
        multiply(subview(products, (..., slice(rows.length))), self.own.codes, theirs.codes)
        launch(
            measure.kernel("sift_products", QUERIES=queries.stored, ROWS=rows.stored),
            measure.device,
            lists.blocks,
            THREADS,
            *(lists.ranks, lists.indices, lists.k, lists.parts, products, products.shape[1]),
            *(queries.values, queries.terms, self.own.lengths, self.own.offsets),
            *(rows.values, rows.terms, theirs.lengths, mask, rows.start, measure.settings),
        )
