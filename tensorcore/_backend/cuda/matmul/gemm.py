"""GEMM through cuBLAS. What it cannot read or write in place passes through bounded buffers."""

import itertools
from math import prod
from typing import NamedTuple

from tensorcore._backend.cuda.matmul import cublas
from tensorcore._backend.cuda.matmul.compute_types import UNROUNDED, Arithmetic
from tensorcore._backend.cuda.matmul.cublas import Matrices
from tensorcore._backend.cuda.matmul.dtypes import INT8, INT32
from tensorcore._backend.cuda.matmul.epilogue import add_finish
from tensorcore._backend.cuda.matmul.launches import NO_MEMORY
from tensorcore._backend.cuda.matmul.operands import (
    BATCH,
    K_AXIS,
    MN_AXIS,
    NO_PLANE,
    Operand,
    Plane,
    Problem,
    Window,
)
from tensorcore._backend.cuda.runtime.launch import RUN, THREADS, blocks_for, round_up
from tensorcore._backend.cuda.runtime.records import Codec, Kernel, c_type
from tensorcore._dtypes.descriptor import DType

BUFFER_BYTES = 56 << 20
_PADDING = 16  # values, so that each row of a buffer is 16-byte aligned, as tensor cores need


class Roundings(NamedTuple):
    length: int
    listed: int  # four bits each


class Tile(NamedTuple):
    batches: int
    rows: int
    columns: int
    k_size: int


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
    for inner, outer in ((K_AXIS, MN_AXIS), (MN_AXIS, K_AXIS)):
        leading = strides[outer] // bits if sizes[outer] > 1 else sizes[inner]
        is_contiguous = strides[inner] == bits or sizes[inner] == 1
        if is_contiguous and sizes[inner] <= leading <= cublas.LARGEST_SIZE:
            offset = plane.offset // 8
            return Matrices(format, plane.slot, offset, leading, spacing // bits, inner == MN_AXIS)
    return None


def _moved(whole: Matrices, batch: int, mn: int, start: int) -> Matrices:
    outer, inner = (start, mn) if whole.transposed else (mn, start)
    elements = batch * whole.spacing + outer * whole.leading + inner
    return whole._replace(offset=whole.offset + elements * whole.dtype.bits // 8)


def _suits_integer_cores(plane: Plane, x: Matrices, *lengths: int) -> bool:
    places = (plane.phase // 8 + x.offset, x.leading, x.spacing, *lengths)
    return not x.transposed and not any(place % 4 for place in places)


def operand_in_place(problem: Problem, arithmetic: Arithmetic, side: int) -> Matrices | None:
    operand, mn_size = (problem.rhs, problem.columns) if side else (problem.lhs, problem.rows)
    encoding = arithmetic.split(operand)[0].encoding
    if encoding.codes is not arithmetic.compute_type or encoding.is_scaled:
        return None
    if arithmetic.roundings[side] != UNROUNDED:
        return None
    found = _matrices(operand.codes, encoding.codes, (problem.k_size, mn_size, *problem.batch))
    if found and arithmetic.compute_type is INT8:
        return (
            found
            if _suits_integer_cores(operand.codes, found, problem.k_size, mn_size * side)
            else None
        )
    return found


def _out_in_place(problem: Problem, arithmetic: Arithmetic) -> Matrices | None:
    """A result of 16 bits can be written in place only by one call."""
    if problem.negated or problem.k_size > arithmetic.k_split:
        return None
    if problem.codec != Codec(problem.result):
        return None
    is_narrow = problem.result is arithmetic.compute_type and problem.result.bits == 16
    if problem.result is not arithmetic.accumulator and (not is_narrow or problem.second.exists):
        return None
    found = _matrices(problem.out, problem.result, (problem.columns, problem.rows, *problem.batch))
    if found is None or found.transposed:
        return None
    if problem.batch and found.spacing < found.leading * problem.rows:
        return None  # cuBLAS does not say that matrices may interleave
    if arithmetic.compute_type is INT8 and not _suits_integer_cores(
        problem.out, found, problem.columns
    ):
        return None
    return found


class _Source:
    """One operand, window by window, in the compute type."""

    def __init__(self, problem: Problem, arithmetic: Arithmetic, side: int) -> None:
        operand = problem.rhs if side else problem.lhs
        self.operand, self.scales = arithmetic.split(operand)
        self.problem, self.compute_type = problem, arithmetic.compute_type
        self.roundings = arithmetic.roundings[side]
        self.whole = operand_in_place(problem, arithmetic, side)
        self.slot: int | None = None
        self.held: tuple[Window, int] | None = None

    @property
    def is_shared(self) -> bool:
        """Whether every matrix of the batch is the same."""
        return not any(plane and any(plane.strides[BATCH:]) for plane in self.operand.strided)

    def buffer_bytes(self, batches: int, mn_size: int, k_size: int) -> int:
        if self.whole:
            return 0
        values = round_up(mn_size, _PADDING) * round_up(k_size, _PADDING) * len(self.roundings)
        return (1 if self.is_shared else batches) * values * self.compute_type.bits // 8

    def read(self, window: Window, shift: int) -> Matrices:
        """No window may be larger than the first. `shift` is added to the place of the codes."""
        if self.whole:
            whole = self.whole._replace(offset=self.whole.offset + shift // 8)
            return _moved(whole, window.batch, window.mn, window.start)
        if self.is_shared:
            window = window._replace(batch=0, batches=1)
        k_size = len(self.roundings) * window.padded_length
        values = window.batches * window.padded_mn * k_size
        if self.slot is None:
            self.slot = self.problem.plan.add_buffer(self.compute_type, values)
        along = K_AXIS if self.compute_type is INT8 else self._closest_axis()
        if self.held != (window, shift):
            self.held = window, shift
            self._pack(self.slot, window, shift, along)
        return Matrices(
            self.compute_type,
            self.slot,
            0,
            k_size if along == K_AXIS else window.padded_mn,
            0 if self.is_shared else window.padded_mn * k_size,
            along == MN_AXIS,
        )

    def _closest_axis(self) -> int:
        k_size, mn = map(abs, self.operand.codes.strides[:BATCH])
        return MN_AXIS if mn and (mn < k_size or not k_size) else K_AXIS

    def _pack(self, slot: int, window: Window, shift: int, along: int) -> None:
        problem, operand, encoding = self.problem, self.operand, self.operand.encoding
        codes, bits = operand.codes.shifted(shift), encoding.codes.bits
        is_aligned = codes.alignment(along) >= min(RUN * (bits & -bits), 128)
        in_one_block = encoding.extent(along) % RUN == 0
        listed = sum(rounding << 4 * i for i, rounding in enumerate(self.roundings))
        constants = {
            "ENCODING": encoding,
            "COMPUTE_TYPE": Codec(self.compute_type),
            "ROUNDINGS": Roundings(len(self.roundings), listed),
            "BATCH_AXES": len(problem.batch),
            "ALONG": along,
            "TRANSPOSING": along != self._closest_axis(),
            "PACKED": codes.strides[along] == bits and is_aligned,
            "SHARED_SCALE": in_one_block or not operand.varies_in_scale(along),
        }
        values = INT32 if self.compute_type is INT8 else problem.accumulator
        runs = window.batches * window.padded_mn * window.padded_length // RUN
        kernel = Kernel("pack_operand", {"VALUE": c_type(values)}, constants)
        lhs = operand._replace(codes=codes)
        alone = problem._replace(lhs=lhs, rhs=Operand(), out=NO_PLANE, overflowed=None)
        blocks = blocks_for(runs, THREADS)
        problem.plan.add_launch(kernel, blocks, alone.template(), window.record(), slot)


def _window(batch: range, mn_size: range, along: range) -> Window:
    padded = round_up(len(mn_size), _PADDING), round_up(len(along), _PADDING)
    return Window(
        batch.start, len(batch), mn_size.start, len(mn_size), along.start, len(along), *padded
    )


def _chunks(whole: range, size: int) -> list[range]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]


class _Gemm:
    def __init__(self, problem: Problem, arithmetic: Arithmetic) -> None:
        self.problem, self.arithmetic = problem, arithmetic
        self.lhs, self.rhs = _Source(problem, arithmetic, 0), _Source(problem, arithmetic, 1)
        self.scales = self.lhs.scales, self.rhs.scales
        is_scaled = self.lhs.scales.encoding.is_scaled or self.rhs.scales.encoding.is_scaled
        self.out = None if is_scaled else _out_in_place(problem, arithmetic)
        self.splits = _chunks(range(problem.k_size), arithmetic.k_split)

    def writes_in_place(self, k_size: int) -> bool:
        """Whether cuBLAS can write the result itself, in calls of this K."""
        accumulates = self.problem.result is self.arithmetic.accumulator
        return self.out is not None and (accumulates or k_size >= self.problem.k_size)

    def sum_count(self, tile: Tile) -> int:
        padded = round_up(tile.rows, _PADDING) * round_up(tile.columns, _PADDING)
        return 0 if self.writes_in_place(tile.k_size) else len(self.splits) * tile.batches * padded

    def buffer_bytes(self, tile: Tile) -> int:
        return (
            self.lhs.buffer_bytes(tile.batches, tile.rows, tile.k_size)
            + self.rhs.buffer_bytes(tile.batches, tile.columns, tile.k_size)
            + self.sum_count(tile) * self.arithmetic.accumulator.bits // 8
        )

    def choose_tile(self) -> Tile:
        """Halves the batch, and then the longest side that takes room, until the buffers fit."""
        problem = self.problem
        sizes = (prod(problem.batch), problem.rows, problem.columns)
        batches, rows, columns = (min(size, 1 << 30) for size in sizes)
        tile = Tile(batches, rows, columns, len(self.splits[0]))
        while (needed := self.buffer_bytes(tile)) > BUFFER_BYTES:
            if tile.batches > 1:
                tile = tile._replace(batches=blocks_for(tile.batches, 2))
                continue
            # Cutting K costs a pass over the sums, and for a 16-bit result a buffer too.
            is_narrow = self.out is not None and problem.result.bits == 16
            lengths = {"rows": tile.rows, "columns": tile.columns, "k_size": tile.k_size}
            halved = {
                name: tile._replace(**{name: round_up(blocks_for(length, 2), _PADDING)})
                for name, length in lengths.items()
            }
            lengths["k_size"] = tile.k_size // 4 if is_narrow else 2 * tile.k_size
            useful = [name for name in lengths if self.buffer_bytes(halved[name]) < needed]
            if not useful:
                break
            tile = halved[max(useful, key=lengths.__getitem__)]
        return tile

    def add_steps(self) -> None:
        problem, tile = self.problem, self.choose_tile()
        format, count = self.arithmetic.accumulator, self.sum_count(tile)
        slot = problem.plan.add_buffer(format, count) if count else NO_MEMORY
        for batch, columns, rows in itertools.product(
            _chunks(range(prod(problem.batch)), tile.batches),
            _chunks(range(problem.columns), tile.columns),
            _chunks(range(problem.rows), tile.rows),
        ):
            if self.out and not count:
                out = _moved(self.out, batch.start, rows.start, columns.start)
                self.accumulate(out, batch, rows, columns, _chunks(self.splits[0], tile.k_size))
                continue
            window = _window(batch, rows, columns)
            leading, matrix = window.padded_length, window.padded_mn * window.padded_length
            first = Matrices(format, slot, 0, leading, matrix)
            for split, k_split in enumerate(self.splits):
                out = _moved(first, split * len(batch), 0, 0)
                self.accumulate(out, batch, rows, columns, _chunks(k_split, tile.k_size))
            add_finish(problem, slot, format, len(self.splits), window, self.scales)

    def accumulate(
        self, out: Matrices, batch: range, rows: range, columns: range, chunks: list[range]
    ) -> None:
        second, beta = self.problem.second, 0
        terms = [(0, 0, 1), (second.lhs_shift, second.rhs_shift, -1 if second.negated else 1)]
        width = round_up(len(columns), 4) if self.arithmetic.compute_type is INT8 else len(columns)
        for chunk, (lhs_shift, rhs_shift, alpha) in itertools.product(
            chunks, terms[: 1 + second.exists]
        ):
            a = self.lhs.read(_window(batch, rows, chunk), lhs_shift)
            b = self.rhs.read(_window(batch, columns, chunk), rhs_shift)
            k_size = len(chunk)
            if not (self.lhs.whole or self.rhs.whole):
                k_size = round_up(k_size, _PADDING) * len(self.lhs.roundings)
            sizes = (len(batch), len(rows), width, k_size)
            step = cublas.Gemm(self.arithmetic.cublas_type, out, a, b, sizes, alpha, beta)
            self.problem.plan.steps.append(step)
            beta = 1


def plan_gemm(problem: Problem, arithmetic: Arithmetic) -> None:
    if arithmetic.negated:
        problem = problem._replace(negated=not problem.negated)
    # cuBLAS writes rows.
    in_rows = problem.with_result_in_rows()
    if in_rows is not problem:
        arithmetic = arithmetic._replace(roundings=arithmetic.roundings[::-1])
    _Gemm(in_rows, arithmetic).add_steps()
