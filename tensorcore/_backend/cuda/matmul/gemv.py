"""GEMV: a few rows by narrow weights, which are read in place and decoded in registers."""

from math import gcd, prod

from tensorcore._backend.cuda.matmul.compute_types import digits_of, has_narrow_range
from tensorcore._backend.cuda.matmul.dtypes import FLOAT32
from tensorcore._backend.cuda.matmul.epilogue import MAX_K_SPLIT, add_with_k_splits
from tensorcore._backend.cuda.matmul.operands import K_AXIS, MN_AXIS, Operand, Problem
from tensorcore._backend.cuda.runtime.launch import blocks_for, ceiling_power, round_up

MOST_ROWS = 16

_FRAGMENT = 32
_KEPT_DIGITS = {"tf32": 11, "bfloat16": 8}
_BLOCKS_WANTED = 2  # for each multiprocessor; with fewer, K is split


def plan_gemv(problem: Problem) -> bool:
    """False, with nothing planned, if no GEMV kernel suits. The weights are the rhs."""
    weights = problem.rhs
    bits = weights.encoding.codes.bits
    if problem.rows > MOST_ROWS or bits > 16 or problem.second.exists:
        return False
    if problem.accumulator is not FLOAT32 and not problem.has_narrow_integers:
        return False
    if weights.encoding.is_scaled and not has_narrow_range(weights.encoding.codes):
        return False
    # The kernels round only the rows.
    kept = _KEPT_DIGITS.get(problem.precision)
    if kept and digits_of(weights.encoding) > kept:
        return False
    if weights.codes.strides[K_AXIS] == bits and problem.k_size >= 128 and problem.columns >= 8:
        return _plan_nt(problem)
    if weights.codes.strides[MN_AXIS] == bits and problem.k_size >= 32 and problem.columns >= 64:
        return _plan_nn(problem)
    return False


def _segment(weights: Operand, axis: int) -> int:
    """How many codes of a fragment along this axis share a scale."""
    if not weights.varies_in_scale(axis):
        return _FRAGMENT
    return gcd(weights.encoding.extent(axis), _FRAGMENT)


def _load_bytes(weights: Operand, axis: int) -> int:
    """The bytes in each load of a fragment; 0 if fragments are not 4-byte aligned."""
    bits = weights.encoding.codes.bits
    load_bytes = min(weights.codes.alignment(axis), _FRAGMENT * (bits & -bits)) // 8
    return load_bytes if load_bytes >= 4 else 0


def _rows_at_once(rows: int, most: int) -> int:
    return min(ceiling_power(rows), most)


def _add(problem: Problem, name: str, blocks: int, unit: int, **constants: int) -> bool:
    """`blocks` counts those of one matrix and one K-split. A split is a multiple of `unit`."""
    blocks *= prod(problem.batch)
    wanted_splits = max(1, _BLOCKS_WANTED * problem.plan.multiprocessors // blocks)
    k_split = min(round_up(blocks_for(problem.k_size, wanted_splits), unit), MAX_K_SPLIT)
    blocks *= blocks_for(problem.k_size, k_split)
    add_with_k_splits(problem, name, blocks, k_split, ROUNDING=problem.rounding, **constants)
    return True


def _plan_nt(problem: Problem) -> bool:
    weights, encoding = problem.rhs, problem.rhs.encoding
    segment = _segment(weights, K_AXIS)
    if segment < 4:
        return False
    rows = _rows_at_once(problem.rows, 8)
    columns = 2 if rows >= 4 or encoding.codes.bits > 8 or encoding.is_affine else 4
    blocks = blocks_for(problem.rows, rows) * blocks_for(problem.columns, 8 * columns)
    is_light = rows == 1 and encoding.codes.bits <= 4 and segment >= 16
    resident = (1 if rows >= 4 else 2) if encoding.is_affine else 4 if is_light else 2
    shape = {"ROWS": rows, "COLUMNS": columns, "SEGMENT": segment, "RESIDENT": resident}
    return _add(problem, "gemv_nt", blocks, 4096, LOAD_BYTES=_load_bytes(weights, K_AXIS), **shape)


def _plan_nn(problem: Problem) -> bool:
    weights, encoding = problem.rhs, problem.rhs.encoding
    segment = _segment(weights, MN_AXIS)
    if segment < 4:
        segment = 1
        if MN_AXIS in (encoding.blocked_axis, encoding.row_axis) or _segment(weights, K_AXIS) < 4:
            return False
    rows = _rows_at_once(problem.rows, 4 if segment > 1 else 1 if encoding.has_zeros else 2)
    # As many loads in flight as the registers allow, beside the sums and any scales.
    words = 8 if rows == 4 or segment == 1 else 16
    steps = next((steps for steps in (4, 2) if steps * encoding.codes.bits <= words), 1)
    blocks = blocks_for(problem.rows, rows) * blocks_for(problem.columns, 256)
    is_light = rows == 1 and segment >= 16 and not encoding.is_affine
    shape = {"ROWS": rows, "STEPS": steps, "SEGMENT": segment, "RESIDENT": 2 if is_light else 1}
    return _add(problem, "gemv_nn", blocks, 512, LOAD_BYTES=_load_bytes(weights, MN_AXIS), **shape)
