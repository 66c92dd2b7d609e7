"""Prunes most rows by a float16 matmul on the tensor cores, and scores only the rest."""

from typing import NamedTuple

from tensorcore._backend.cuda.knn.distances import FLOAT32, FLOAT64, DistanceComputer, RowBlock
from tensorcore._backend.cuda.knn.top_k import TopKBuffers
from tensorcore._backend.cuda.matmul.dispatch import plan_product
from tensorcore._backend.cuda.runtime.launch import THREADS, WARP, blocks_for, round_up
from tensorcore._core.array import Array
from tensorcore._core.views import subview
from tensorcore._dtypes.registry import dtype

FLOAT16 = dtype("float16")
TILE_COLUMNS = 16  # kColumns
COLUMN_LANES = 4  # for each row of a column-major matrix, so that a warp reads eight neighbours


class Directions(NamedTuple):
    codes: Array
    lengths: Array
    offsets: Array | None


def padded(count: int) -> int:
    """Tensor cores want each row to start at a multiple of 16 bytes."""
    return round_up(count, 8)


def find_centre(computer: DistanceComputer, rows: RowBlock) -> Array:
    centre = computer.allocate(FLOAT64, computer.width)
    kernel = computer.kernel("find_centre", ROWS=rows.stored)
    threads = blocks_for(computer.width, TILE_COLUMNS) * THREADS
    computer.run(kernel, threads, centre, *rows.arguments, rows.terms)
    return centre


def find_directions(
    computer: DistanceComputer,
    centre: Array,
    rows: RowBlock,
    are_queries: bool = False,
    split: bool = False,
) -> Directions:
    width, lanes = padded(computer.width), COLUMN_LANES if rows.stored.is_column_major else WARP
    codes = computer.allocate(FLOAT16, rows.length, width * (1 + split))
    lengths = computer.allocate(FLOAT64, rows.length)
    offsets = computer.allocate(FLOAT64, rows.length) if are_queries else None
    kernel = computer.kernel("find_directions", ROWS=rows.stored, LANES=lanes, SPLIT=split)
    arguments = (codes, width, lengths, offsets, *rows.arguments, rows.terms, centre)
    computer.run(kernel, rows.length * lanes, *arguments)
    return Directions(codes, lengths, offsets)


def multiply(computer: DistanceComputer, out: Array, queries: Array, rows: Array) -> None:
    """`out = queries @ rows.T`, but for the padding of its rows."""
    arrays = subview(out, (..., slice(rows.shape[0]))), queries, rows
    computer.launcher.call(plan_product(*arrays), *arrays)


class Prefilter:
    """The prefilter for one group of queries. prefilter.h has its error bound."""

    def __init__(self, computer: DistanceComputer, centre: Array, queries: RowBlock) -> None:
        self.computer, self.centre, self.queries = computer, centre, queries
        self.own = find_directions(computer, centre, queries, are_queries=True)

    def products(self, rows: RowBlock) -> tuple[Array, Array]:
        """The queries' directions times the rows', in padded rows; and the rows' lengths."""
        theirs = find_directions(self.computer, self.centre, rows)
        products = self.computer.allocate(FLOAT32, self.queries.length, padded(rows.length))
        multiply(self.computer, products, self.own.codes, theirs.codes)
        return products, theirs.lengths

    def prune(self, rows: RowBlock, buffers: TopKBuffers) -> None:
        computer, queries, (products, lengths) = self.computer, self.queries, self.products(rows)
        computer.run(
            computer.kernel("prune_and_rerank", QUERIES=queries.stored, ROWS=rows.stored),
            buffers.threads,
            *(buffers.ranks, buffers.indices, buffers.k, buffers.splits),
            *(products, products.shape[1]),
            *(queries.values, queries.terms, self.own.lengths, self.own.offsets),
            *(*rows.arguments, rows.terms, lengths, rows.mask, rows.ids, rows.first_id),
            computer.settings,
        )
