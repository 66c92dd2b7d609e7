"""Products through cuBLAS. What it cannot read or write in place passes through bounded buffers."""

import itertools
from math import prod
from typing import NamedTuple

from tensorcore._backend.cuda.matmul import cublas
from tensorcore._backend.cuda.matmul.compute_types import WHOLE, Arithmetic
from tensorcore._backend.cuda.matmul.cublas import Matrices
from tensorcore._backend.cuda.matmul.epilogue import add_finish
from tensorcore._backend.cuda.matmul.operands import (
    BATCH,
    DEPTH,
    INT8,
    INT32,
    LINE,
    NO_PLANE,
    Factor,
    Plane,
    Product,
    Window,
)
from tensorcore._backend.cuda.matmul.plans import NO_MEMORY
from tensorcore._backend.cuda.runtime.launch import RUN, THREADS, blocks_for, round_up
from tensorcore._backend.cuda.runtime.records import Codec, Kernel, c_type
from tensorcore._dtypes.descriptor import DType

BUFFER_BYTES = 56 << 20
_PADDING = 16  # values; with it every line of a buffer starts on 16 bytes, as tensor cores like


class Portions(NamedTuple):
    length: int
    listed: int  # four bits each


class Tile(NamedTuple):
    batches: int
    rows: int
    columns: int
    depth: int


def _matrices(plane: Plane, format: DType, sizes: tuple[int, ...]) -> Matrices | None:
    """The plane as cuBLAS sees it, if it can. `sizes` are those of the plane's axes."""
    bits, strides = format.bits, plane.strides
    spacing = expected = strides[BATCH] if len(sizes) > BATCH else 0
    for size, stride in zip(sizes[BATCH:], strides[BATCH:], strict=True):
        if stride != expected or stride < 0:
            return None
        expected *= size
    if plane.alignment() < bits:
        return None
    for inner, outer in ((DEPTH, LINE), (LINE, DEPTH)):
        leading = strides[outer] // bits if sizes[outer] > 1 else sizes[inner]
        is_contiguous = strides[inner] == bits or sizes[inner] == 1
        if is_contiguous and sizes[inner] <= leading <= cublas.LARGEST_SIZE:
            offset = plane.offset // 8
            return Matrices(format, plane.slot, offset, leading, spacing // bits, inner == LINE)
    return None


def _moved(whole: Matrices, batch: int, line: int, start: int) -> Matrices:
    outer, inner = (start, line) if whole.transposed else (line, start)
    elements = batch * whole.spacing + outer * whole.leading + inner
    return whole._replace(offset=whole.offset + elements * whole.dtype.bits // 8)


def _suits_integer_cores(plane: Plane, x: Matrices, *lengths: int) -> bool:
    places = (plane.phase // 8 + x.offset, x.leading, x.spacing, *lengths)
    return not x.transposed and not any(place % 4 for place in places)


def factor_in_place(product: Product, arithmetic: Arithmetic, side: int) -> Matrices | None:
    factor, lines = (product.right, product.columns) if side else (product.left, product.rows)
    encoding = arithmetic.split(factor)[0].encoding
    if encoding.codes is not arithmetic.carrier or encoding.is_scaled:
        return None
    if arithmetic.portions[side] != WHOLE:
        return None
    found = _matrices(factor.codes, encoding.codes, (product.depth, lines, *product.batch))
    if found and arithmetic.carrier is INT8:
        return (
            found
            if _suits_integer_cores(factor.codes, found, product.depth, lines * side)
            else None
        )
    return found


def _out_in_place(product: Product, arithmetic: Arithmetic) -> Matrices | None:
    """A result of 16 bits can be written in place only by one call."""
    if product.negated or product.depth > arithmetic.span:
        return None
    if product.codec != Codec(product.result):
        return None
    is_narrow = product.result is arithmetic.carrier and product.result.bits == 16
    if product.result is not arithmetic.sums and (not is_narrow or product.second.exists):
        return None
    found = _matrices(product.out, product.result, (product.columns, product.rows, *product.batch))
    if found is None or found.transposed:
        return None
    if product.batch and found.spacing < found.leading * product.rows:
        return None  # cuBLAS does not say that matrices may interleave
    if arithmetic.carrier is INT8 and not _suits_integer_cores(product.out, found, product.columns):
        return None
    return found


class _Source:
    """One factor, window by window, in the carrier."""

    def __init__(self, product: Product, arithmetic: Arithmetic, side: int) -> None:
        factor = product.right if side else product.left
        self.factor, self.scales = arithmetic.split(factor)
        self.product, self.carrier = product, arithmetic.carrier
        self.portions = arithmetic.portions[side]
        self.whole = factor_in_place(product, arithmetic, side)
        self.slot: int | None = None
        self.held: tuple[Window, int] | None = None

    @property
    def is_shared(self) -> bool:
        """Whether every matrix of the batch is the same."""
        return not any(plane and any(plane.strides[BATCH:]) for plane in self.factor[1:4])

    def buffer_bytes(self, batches: int, lines: int, depth: int) -> int:
        if self.whole:
            return 0
        values = round_up(lines, _PADDING) * round_up(depth, _PADDING) * len(self.portions)
        return (1 if self.is_shared else batches) * values * self.carrier.bits // 8

    def read(self, window: Window, shift: int) -> Matrices:
        """No window may be larger than the first. `shift` is added to the place of the codes."""
        if self.whole:
            whole = self.whole._replace(offset=self.whole.offset + shift // 8)
            return _moved(whole, window.batch, window.line, window.start)
        if self.is_shared:
            window = window._replace(batch=0, batches=1)
        depth = len(self.portions) * window.padded_length
        values = window.batches * window.padded_lines * depth
        if self.slot is None:
            self.slot = self.product.plan.add_buffer(self.carrier, values)
        along = DEPTH if self.carrier is INT8 else self._closest_axis()
        if self.held != (window, shift):
            self.held = window, shift
            self._widen(self.slot, window, shift, along)
        return Matrices(
            self.carrier,
            self.slot,
            0,
            depth if along == DEPTH else window.padded_lines,
            0 if self.is_shared else window.padded_lines * depth,
            along == LINE,
        )

    def _closest_axis(self) -> int:
        depth, line = map(abs, self.factor.codes.strides[:BATCH])
        return LINE if line and (line < depth or not depth) else DEPTH

    def _widen(self, slot: int, window: Window, shift: int, along: int) -> None:
        product, factor, encoding = self.product, self.factor, self.factor.encoding
        codes, bits = factor.codes.shifted(shift), encoding.codes.bits
        is_aligned = codes.alignment(along) >= min(RUN * (bits & -bits), 128)
        in_one_block = encoding.blocked_axis == along and encoding.block % RUN == 0
        listed = sum(portion << 4 * i for i, portion in enumerate(self.portions))
        constants = {
            "ENCODING": encoding,
            "CARRIER": Codec(self.carrier),
            "PORTIONS": Portions(len(self.portions), listed),
            "BATCH_AXES": len(product.batch),
            "ALONG": along,
            "TRANSPOSING": along != self._closest_axis(),
            "PACKED": codes.strides[along] == bits and is_aligned,
            "SHARED_SCALE": in_one_block or not factor.varies_in_scale(along),
        }
        values = INT32 if self.carrier is INT8 else product.sums
        runs = window.batches * window.padded_lines * window.padded_length // RUN
        kernel = Kernel("widen_factor", {"VALUE": c_type(values)}, constants)
        left = factor._replace(codes=codes)
        alone = product._replace(left=left, right=Factor(), out=NO_PLANE, overflowed=None)
        blocks = blocks_for(runs, THREADS)
        product.plan.add_launch(kernel, blocks, alone.template(), window.record(), slot)


def _window(batch: range, lines: range, along: range) -> Window:
    padded = round_up(len(lines), _PADDING), round_up(len(along), _PADDING)
    return Window(
        batch.start, len(batch), lines.start, len(lines), along.start, len(along), *padded
    )


def _pieces(whole: range, size: int) -> list[range]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]


class _DenseProduct:
    def __init__(self, product: Product, arithmetic: Arithmetic) -> None:
        self.product, self.arithmetic = product, arithmetic
        self.left, self.right = _Source(product, arithmetic, 0), _Source(product, arithmetic, 1)
        self.scales = self.left.scales, self.right.scales
        is_scaled = self.left.scales.encoding.is_scaled or self.right.scales.encoding.is_scaled
        self.out = None if is_scaled else _out_in_place(product, arithmetic)
        self.spans = _pieces(range(product.depth), arithmetic.span)

    def writes_in_place(self, depth: int) -> bool:
        """With calls of this depth."""
        accumulates = self.product.result is self.arithmetic.sums
        return self.out is not None and (accumulates or depth >= self.product.depth)

    def sum_count(self, tile: Tile) -> int:
        padded = round_up(tile.rows, _PADDING) * round_up(tile.columns, _PADDING)
        return 0 if self.writes_in_place(tile.depth) else len(self.spans) * tile.batches * padded

    def buffer_bytes(self, tile: Tile) -> int:
        return (
            self.left.buffer_bytes(tile.batches, tile.rows, tile.depth)
            + self.right.buffer_bytes(tile.batches, tile.columns, tile.depth)
            + self.sum_count(tile) * self.arithmetic.sums.bits // 8
        )

    def choose_tile(self) -> Tile:
        """Halves the batch, and then the longest side that takes room, until the buffers fit."""
        product = self.product
        sizes = (prod(product.batch), product.rows, product.columns)
        batches, rows, columns = (min(size, 1 << 30) for size in sizes)
        tile = Tile(batches, rows, columns, min(len(self.spans[0]), self.arithmetic.chunk))
        while (needed := self.buffer_bytes(tile)) > BUFFER_BYTES:
            if tile.batches > 1:
                tile = tile._replace(batches=blocks_for(tile.batches, 2))
                continue
            # A cut in the depth costs a pass over the sums, and for a narrow result a buffer too.
            is_narrow = self.out is not None and product.result.bits == 16
            lengths = {"rows": tile.rows, "columns": tile.columns, "depth": tile.depth}
            halved = {
                name: tile._replace(**{name: round_up(blocks_for(length, 2), _PADDING)})
                for name, length in lengths.items()
            }
            lengths["depth"] = tile.depth // 4 if is_narrow else 2 * tile.depth
            useful = [name for name in lengths if self.buffer_bytes(halved[name]) < needed]
            if not useful:
                break
            tile = halved[max(useful, key=lengths.__getitem__)]
        return tile

    def add_steps(self) -> None:
        product, tile = self.product, self.choose_tile()
        format, count = self.arithmetic.sums, self.sum_count(tile)
        slot = product.plan.add_buffer(format, count) if count else NO_MEMORY
        for batch, columns, rows in itertools.product(
            _pieces(range(prod(product.batch)), tile.batches),
            _pieces(range(product.columns), tile.columns),
            _pieces(range(product.rows), tile.rows),
        ):
            if self.out and not count:
                out = _moved(self.out, batch.start, rows.start, columns.start)
                self.accumulate(out, batch, rows, columns, _pieces(self.spans[0], tile.depth))
                continue
            window = _window(batch, rows, columns)
            leading, matrix = window.padded_length, window.padded_lines * window.padded_length
            first = Matrices(format, slot, 0, leading, matrix)
            for part, span in enumerate(self.spans):
                out = _moved(first, part * len(batch), 0, 0)
                self.accumulate(out, batch, rows, columns, _pieces(span, tile.depth))
            add_finish(product, slot, format, len(self.spans), window, self.scales)

    def accumulate(
        self, out: Matrices, batch: range, rows: range, columns: range, chunks: list[range]
    ) -> None:
        second, beta = self.product.second, 0
        terms = [(0, 0, 1), (second.left_shift, second.right_shift, -1 if second.negated else 1)]
        width = round_up(len(columns), 4) if self.arithmetic.carrier is INT8 else len(columns)
        for chunk, (left_shift, right_shift, alpha) in itertools.product(
            chunks, terms[: 1 + second.exists]
        ):
            a = self.left.read(_window(batch, rows, chunk), left_shift)
            b = self.right.read(_window(batch, columns, chunk), right_shift)
            depth = len(chunk)
            if not (self.left.whole or self.right.whole):
                depth = round_up(depth, _PADDING) * len(self.left.portions)
            sizes = (len(batch), len(rows), width, depth)
            step = cublas.Gemm(self.arithmetic.compute, out, a, b, sizes, alpha, beta)
            self.product.plan.steps.append(step)
            beta = 1


def plan_dense(product: Product, arithmetic: Arithmetic) -> None:
    if arithmetic.negated:
        product = product._replace(negated=not product.negated)
    # cuBLAS writes rows.
    columns, rows = map(abs, product.out.strides[:BATCH])
    if 0 < rows < columns:
        product = product.transposed()
        arithmetic = arithmetic._replace(portions=arithmetic.portions[::-1])
    _DenseProduct(product, arithmetic).add_steps()
