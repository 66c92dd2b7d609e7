"""Measures pairs directly, in float64, from rows of any format."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from tensorcore._backend.cuda.elementwise.maps import parameter_words
from tensorcore._backend.cuda.runtime.launch import THREADS, blocks_for, launch
from tensorcore._backend.cuda.runtime.memory import new_array
from tensorcore._backend.cuda.runtime.records import Kernel, functor_name
from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.views import subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype

FLOAT32, FLOAT64 = dtype("float32"), dtype("float64")
TILE_QUERIES, TILE_ROWS = 32, 128  # of a block of measure_pairs.cu
# In a block of rows or a group of queries. Only block-scaled ones are copied, to float64.
BLOCK_VALUES = 1 << 23
MOST_LINES = 1 << 20

Coarsening = IntEnum("Coarsening", "float32 tf32 bfloat16", start=0)


class Stored(NamedTuple):
    format: DType
    coarsening: Coarsening


class Lines(NamedTuple):
    """Some rows or queries, as the kernels take them."""

    values: Array
    stored: Stored
    terms: Array | None
    start: int

    @property
    def length(self) -> int:
        return self.values.shape[0]

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.length)


class Measure(NamedTuple):
    """A metric for rows of one width."""

    name: str
    width: int
    p: float
    whole_p: int
    squared: bool
    has_float64: bool
    precision: str
    counts_bits: bool
    has_terms: bool  # whether rows are prepared, or their lengths are needed
    device: Device

    def kernel(self, name: str, **constants: object) -> Kernel:
        return Kernel(name, {"METRIC": functor_name(self.name)}, constants)

    @property
    def settings(self) -> list[int]:
        flags = (self.squared, self.has_float64)
        return parameter_words([self.width, float(self.p), self.whole_p, *flags])

    def allocate(self, format: DType, *shape: int) -> Array:
        return new_array(Array, format, shape, self.device)

    def most_lines(self, rows: Any) -> int:
        return MOST_LINES if isinstance(rows, Array) else max(BLOCK_VALUES // self.width, 1)

    def blocks(self, rows: Any, most: int = MOST_LINES, first: int = 0) -> Iterator[Lines]:
        """A matrix in even blocks of at most `most` rows. Its first row has the index `first`."""
        count, most = rows.shape[0], max(min(most, self.most_lines(rows)), 1)
        size = blocks_for(count, blocks_for(count, most)) if count else 1
        for start in range(0, count, size):
            if isinstance(rows, Array):
                values = subview(rows, slice(start, start + size))
            else:
                values = self.allocate(FLOAT64, min(size, count - start), self.width)
                rows._dequantize_into(values, (start, 0))
            yield self._described(values, first + start)

    def _described(self, values: Array, start: int) -> Lines:
        is_coarsened = values.dtype is FLOAT32 and self.precision in Coarsening.__members__
        stored = Stored(values.dtype, Coarsening[self.precision if is_coarsened else "float32"])
        if not self.has_terms:
            return Lines(values, stored, None, start)
        terms = self.allocate(FLOAT64, values.shape[0], 3)
        kernel = self.kernel("row_terms", ROWS=stored)
        launch(kernel, self.device, blocks_for(values.shape[0], 128), 128, terms, values)
        return Lines(values, stored, terms, start)

    def pairs(self, out: Array, queries: Lines, rows: Lines, mask: Array | None = None) -> None:
        """Fills a matrix with distances; or, if it is uint64, with ranks."""
        kernel = self.kernel(
            "measure_pairs",
            QUERIES=queries.stored,
            ROWS=rows.stored,
            COUNTS_BITS=self.counts_bits,
            RANKS=out.dtype not in (FLOAT32, FLOAT64),
            DISTANCE_BITS=out.dtype.bits,
        )
        blocks = blocks_for(queries.length, TILE_QUERIES) * blocks_for(rows.length, TILE_ROWS)
        operands = (queries.values, queries.terms, rows.values, rows.terms)
        launch(kernel, self.device, blocks, THREADS, out, *operands, mask, self.settings)


def fill_distances(measure: Measure, queries: Any, rows: Any, out: Array) -> None:
    for group in measure.blocks(queries):
        for block in measure.blocks(rows):
            measure.pairs(subview(out, (group.span, block.span)), group, block)


def repair_distances(measure: Measure, queries: Any, rows: Any, out: Array) -> None:
    """Fills the entries that are not finite, with no wait to learn whether there are any."""
    for group in measure.blocks(queries):
        for block in measure.blocks(rows):
            formats = {"QUERIES": group.stored, "ROWS": block.stored}
            kernel = measure.kernel("repair_distances", **formats, DISTANCE_BITS=out.dtype.bits)
            part = subview(out, (group.span, block.span))
            arguments = (part, group.values, block.values, measure.settings)
            launch(kernel, measure.device, blocks_for(part.size, THREADS), THREADS, *arguments)
