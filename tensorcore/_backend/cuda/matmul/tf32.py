"""Plans `tf32_gemm.cu`, which rounds operands to "tf32" or "tf32x3" as it loads them.

cuBLAS's TF32 mode cannot stand in: it is free not to round, and it rounds ties to even.
"""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

from tensorcore._backend.cuda.matmul import gemm
from tensorcore._backend.cuda.matmul.dtypes import FLOAT32
from tensorcore._backend.cuda.matmul.epilogue import MAX_K_SPLIT, add_finish
from tensorcore._backend.cuda.matmul.operands import (
    BATCH,
    K_AXIS,
    MN_AXIS,
    Encoding,
    Operand,
    Plane,
    Problem,
    Window,
    row_major,
)
from tensorcore._backend.cuda.runtime.launch import blocks_for, round_up
from tensorcore._backend.cuda.runtime.records import Codec, Kernel

PRECISIONS = ("tf32", "tf32x3")
_SIDE, _DEPTH, _LINE = 128, 16, 4  # kRows, kDepth, and the values that a thread moves at once
_LEAST_K_SPLIT = 512
_FLOATS = Codec(FLOAT32)


class Reading(NamedTuple):
    along_k: bool
    wide: bool
    shares_scale: bool
    is_float32: bool


def _reading(operand: Operand) -> Reading:
    codes, bits = operand.codes, operand.encoding.codes.bits
    k_stride, mn_stride = map(abs, codes.strides[:BATCH])
    axis = MN_AXIS if mn_stride and (mn_stride < k_stride or not k_stride) else K_AXIS
    is_word = bits in (2, 4, 8, 16, 32) and codes.strides[axis] == bits
    in_one_block = operand.encoding.extent(axis) % _LINE == 0 or not operand.varies_in_scale(axis)
    is_wide = is_word and codes.alignment(axis) >= _LINE * bits
    return Reading(axis == K_AXIS, is_wide, in_one_block, operand.encoding == Encoding(FLOAT32))


def _tiles(matrices: int, rows: int, columns: int, tile_columns: int) -> int:
    return matrices * blocks_for(rows, _SIDE) * blocks_for(columns, tile_columns)


def _tile_columns(problem: Problem) -> int:
    """A wider tile loads less for each product, but leaves no registers to decode or to split."""
    is_plain = problem.lhs.encoding == problem.rhs.encoding == Encoding(FLOAT32)
    is_plain &= problem.precision == "tf32" and not problem.second.exists
    tiles = _tiles(prod(problem.batch), problem.rows, problem.columns, 2 * _SIDE)
    is_large = problem.columns > _SIDE and tiles >= problem.plan.multiprocessors
    return 2 * _SIDE if is_plain and is_large else _SIDE


def _windows(problem: Problem, most_sums: int) -> Iterator[Window]:
    """Halves the batch, and then the longer side, until a window has few enough sums."""
    sizes = prod(problem.batch), problem.rows, problem.columns
    batches, rows, columns = sizes[0], *(round_up(size, _LINE) for size in sizes[1:])
    while batches * rows * columns > max(most_sums, _LINE**2):
        longer = max(rows, columns)
        half = round_up(blocks_for(longer, 2), _SIDE if longer > _SIDE else _LINE)
        if batches > 1:
            batches = blocks_for(batches, 2)
        else:
            rows, columns = (half, columns) if rows == longer else (rows, half)
    steps = batches, rows, columns
    spans = [
        [(first, min(step, size - first)) for first in range(0, size, step)]
        for size, step in zip(sizes, steps, strict=True)
    ]
    for batch, down, across in product(*spans):
        yield Window(*batch, *down, *across, rows, columns)


def _add_window(problem: Problem, window: Window, tile_columns: int, k_split: int) -> None:
    out, splits = problem.out, blocks_for(problem.k_size, k_split)
    static = {"TILE_COLUMNS": tile_columns, "SPLITS_VALUES": problem.precision == "tf32x3"}
    constants = {
        "LHS": problem.lhs.encoding,
        "RHS": problem.rhs.encoding,
        "BATCH_AXES": len(problem.batch),
        "LHS_READING": _reading(problem.lhs),
        "RHS_READING": _reading(problem.rhs),
        "SECOND_TERM": problem.second,
        "STORES_QUADS": out.strides[K_AXIS] == 32 and out.alignment(K_AXIS) == 128,
    }
    blocks = splits * _tiles(window.batches, window.mn_size, window.length, tile_columns)
    split_stride = 32 * window.batches * window.padded_mn * window.padded_length
    template = problem.template(k_split, splits, split_stride)
    problem.plan.add_launch(
        Kernel("tf32_gemm", static, constants), blocks, template, window.record()
    )


def plan_tf32(problem: Problem) -> None:
    problem = problem.with_result_in_rows()
    matrices, k_size, tile_columns = prod(problem.batch), problem.k_size, _tile_columns(problem)
    tiles = _tiles(matrices, problem.rows, problem.columns, tile_columns)
    # K is split where there are too few tiles to fill the GPU.
    k_split = round_up(blocks_for(k_size, max(problem.plan.multiprocessors // tiles, 1)), _DEPTH)
    k_split = min(max(k_split, _LEAST_K_SPLIT), MAX_K_SPLIT)
    splits = blocks_for(k_size, k_split)
    is_final = problem.codec == _FLOATS and not problem.negated and problem.out.alignment() >= 32
    if splits == 1 and is_final:
        whole = Window(0, matrices, 0, problem.rows, 0, problem.columns, 0, 0)
        _add_window(problem, whole, tile_columns, k_split)
        return
    windows = list(_windows(problem, gemm.BUFFER_BYTES // (4 * splits)))
    pitch, area = windows[0].padded_length, windows[0].padded_mn * windows[0].padded_length
    slot = problem.plan.add_buffer(FLOAT32, splits * windows[0].batches * area)
    strides = 32, 32 * pitch, *row_major(problem.batch, 32 * area)
    for window in windows:
        # The kernel counts from the result's first sum, and the buffer starts at the window's.
        sums = Plane(slot, strides, -32 * (window.batch * area + window.mn * pitch + window.start))
        _add_window(problem._replace(out=sums, overflowed=None), window, tile_columns, k_split)
        add_finish(problem, slot, FLOAT32, splits, window)
