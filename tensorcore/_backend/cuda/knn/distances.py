"""Computes distances directly, in float64, from rows of any format."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from math import gcd
from typing import Any, NamedTuple, SupportsIndex, cast

from tensorcore._backend.cuda.elementwise.maps import parameter_words, run_map
from tensorcore._backend.cuda.runtime.launch import AT_ONCE, THREADS, Launcher, blocks_for
from tensorcore._backend.cuda.runtime.records import Kernel, functor_name
from tensorcore._backend.plans.knn import DistancePlan, Neighbours, Source
from tensorcore._core.array import Array, placement
from tensorcore._core.views import subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype

FLOAT32, FLOAT64 = dtype("float32"), dtype("float64")
TILE_QUERIES, TILE_ROWS = 32, 128  # of a block of measure_pairs.cu
# The limits on a block of rows or a group of queries. Only quantized ones are copied, to float64.
BLOCK_VALUES = 1 << 23
MOST_ROWS = 1 << 20
MOST_PAIRS = 1 << 31  # in a launch with a thread for each: see pair_of_thread in distances.h
ROW_TERM_METRICS = ("cosine", "correlation", "hellinger", "jensen_shannon")  # see row_terms.cu

OperandRounding = IntEnum("OperandRounding", "float32 tf32 bfloat16", start=0)
AS_STORED = OperandRounding.float32


class Stored(NamedTuple):
    format: DType
    rounding: OperandRounding
    is_column_major: bool
    is_in_words: bool
    is_listed: bool


class Span(NamedTuple):
    """`length` rows from `first` on, of which only those below `end` exist."""

    end: SupportsIndex
    first: int
    length: int

    @classmethod
    def whole(cls, length: int) -> "Span":
        return cls(length, 0, length)


class RowBlock(NamedTuple):
    """Some rows or queries, as the kernels take them: see `Rows` in rows.h."""

    values: Array
    listed: Array | None  # positions in `values`, which the span then counts in place of its rows
    span: Span
    stored: Stored
    terms: Array | None
    start: int
    # For a search. A row's id is `first_id` plus its entry of `ids`, or else plus its position.
    mask: Array | None = None
    ids: Array | None = None
    first_id: SupportsIndex = 0

    @property
    def length(self) -> int:
        return self.span.length

    @property
    def positions(self) -> slice:
        return slice(self.start, self.start + self.length)

    @property
    def arguments(self) -> tuple[Array, Array | None, Span]:
        return self.values, self.listed, self.span


def _even_spans(count: int, most: int) -> Iterator[Span]:
    size = blocks_for(count, blocks_for(count, max(most, 1))) if count else 1
    return (Span(count, first, min(size, count - first)) for first in range(0, count, size))


class DistanceComputer:
    """Launches the kernels of one plan.

    A recording is planned for a rounded-up number of rows. `scanned` then stands for the true one.
    """

    def __init__(
        self, plan: DistancePlan, launcher: Launcher = AT_ONCE, scanned: SupportsIndex | None = None
    ) -> None:
        self.plan, self.width, self.device = plan, plan.width, plan.device
        self.launcher, self.scanned = launcher, scanned
        flags = (plan.squared, plan.has_float64)
        self.settings = parameter_words([plan.width, float(plan.p), plan.whole_p, *flags])

    def kernel(self, name: str, **constants: object) -> Kernel:
        return Kernel(name, {"METRIC": functor_name(self.plan.name)}, constants)

    def run(self, kernel: Kernel, threads: int, *arguments: Any) -> None:
        self.launcher.launch(kernel, self.device, blocks_for(threads, THREADS), THREADS, *arguments)

    def copy(self, out: Array, source: Array, format: DType) -> None:
        run_map(out, format, [(source, format)], launcher=self.launcher)

    def allocate(self, format: DType, *shape: int) -> Array:
        return self.launcher.new_array(Array, format, shape, self.device)

    def blocks(self, rows: Any, most: int = MOST_ROWS) -> Iterator[RowBlock]:
        """A matrix in even blocks of at most `most` rows."""
        limit = MOST_ROWS if isinstance(rows, Array) else BLOCK_VALUES // self.width
        for _, start, size in _even_spans(rows.shape[0], min(most, limit)):
            if isinstance(rows, Array):
                values = subview(rows, slice(start, start + size))
            else:
                values = self.allocate(FLOAT64, size, self.width)
                rows._dequantize_into(values, (start, 0))
            yield self._described(values, None, Span.whole(size), start)

    def selected(self, sources: Sequence[Source], most: int) -> Iterator[RowBlock]:
        """The rows to scan, in blocks. Plain ones are read in place."""
        for source in sources:
            rows = source.segment.rows
            if not isinstance(rows, Array):
                yield from self._dequantized(source, most)
                continue
            for span in _even_spans(source.scanned, min(most, MOST_ROWS)):
                span = span if self.scanned is None else span._replace(end=self.scanned)
                block = self._described(rows, source.positions, span, span.first)
                yield block._replace(mask=source.mask, ids=source.ids, first_id=source.first_id)

    def _dequantized(self, source: Source, most: int) -> Iterator[RowBlock]:
        if source.positions is None:
            yield from self._labelled(source.segment.rows, source, most)
            return
        step = max(min(most, BLOCK_VALUES // self.width), 1)
        for start in range(0, source.allowed, step):
            positions = subview(source.positions, slice(start, start + step))
            ids = positions if source.ids is None else cast(Any, source.ids)[positions]
            some = source.segment.rows.take(positions)
            yield from self._labelled(some, source._replace(ids=ids), most)

    def _labelled(self, rows: Any, source: Source, most: int) -> Iterator[RowBlock]:
        for block in self.blocks(rows, most):
            mask, ids = (
                None if array is None else subview(array, block.positions)
                for array in (source.mask, source.ids)
            )
            first_id = source.first_id + (block.start if ids is None else 0)
            yield block._replace(mask=mask, ids=ids, first_id=first_id)

    def _described(self, values: Array, listed: Array | None, span: Span, start: int) -> RowBlock:
        precision = self.plan.precision if values.dtype is FLOAT32 else "float32"
        rounding = OperandRounding.__members__.get(precision, AS_STORED)
        (address, offset, (down, across), _), bits = placement(values), values.dtype.bits
        is_column_major = min(values.shape) > 1 and 0 < abs(down) < abs(across)
        is_in_words = bits % 8 == 0 and gcd(8 * address + offset, down, across, 64) % bits == 0
        stored = Stored(values.dtype, rounding, is_column_major, is_in_words, listed is not None)
        terms = None
        if self.plan.name in ROW_TERM_METRICS:
            terms = self.allocate(FLOAT64, span.length, 3)
            self.run(
                self.kernel("row_terms", ROWS=stored), span.length, terms, values, listed, span
            )
        return RowBlock(values, listed, span, stored, terms, start)

    def pairs(self, out: Array, queries: RowBlock, rows: RowBlock) -> None:
        """Fills a matrix with distances; or, if it is uint64, with ranks."""
        kernel = self.kernel(
            "measure_pairs",
            QUERIES=queries.stored,
            ROWS=rows.stored,
            COUNTS_BITS=self.plan.counts_bits,
            RANKS=out.dtype not in (FLOAT32, FLOAT64),
            DISTANCE_BITS=out.dtype.bits,
        )
        blocks = blocks_for(queries.length, TILE_QUERIES) * blocks_for(rows.length, TILE_ROWS)
        operands = (queries.values, queries.terms, *rows.arguments, rows.terms)
        self.run(kernel, blocks * THREADS, out, *operands, rows.mask, self.settings)

    def report(self, ranks: Array, ids: Array, out: Neighbours, where: slice) -> None:
        results = [x if x is None else subview(x, where) for x in out]
        kernel = self.kernel("report_nearest", DISTANCE_BITS=out.distances.dtype.bits)
        self.run(kernel, ranks.size, *results, ranks, ids, ranks.size, self.settings)


def repair_distances(plan: DistancePlan, queries: Any, rows: Any, out: Array) -> None:
    """Always launched, since finding out whether any entry overflowed would wait for the GPU."""
    computer = DistanceComputer(plan)
    for group in computer.blocks(queries):
        for block in computer.blocks(rows, MOST_PAIRS // group.length):
            formats = {"QUERIES": group.stored, "ROWS": block.stored}
            kernel = computer.kernel("repair_distances", **formats, DISTANCE_BITS=out.dtype.bits)
            part = subview(out, (group.positions, block.positions))
            computer.run(kernel, part.size, part, group.values, block.values, computer.settings)
