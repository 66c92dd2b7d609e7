"""Plans `tf32_gemm.cu`, which rounds float32 operands to "tf32" or "tf32x3" as it loads them."""

from math import prod
from typing import NamedTuple

from tensorcore._backend.cuda.matmul import gemm
from tensorcore._backend.cuda.matmul.dtypes import FLOAT32
from tensorcore._backend.cuda.matmul.epilogue import MAX_K_SPLIT, add_with_k_splits
from tensorcore._backend.cuda.matmul.operands import BATCH, K_AXIS, MN_AXIS, Operand, Problem
from tensorcore._backend.cuda.runtime.launch import blocks_for, round_up

_SIDE, _DEPTH = 128, 16  # kSide, kDepth
_LEAST_K_SPLIT = 512


class Reading(NamedTuple):
    along_k: bool
    wide: bool


def _is_plain(operand: Operand) -> bool:
    encoding = operand.encoding
    return encoding.codes is FLOAT32 and encoding.aligned and not encoding.is_scaled


def _reading(operand: Operand) -> Reading:
    codes = operand.codes
    k_stride, mn_stride = map(abs, codes.strides[:BATCH])
    axis = MN_AXIS if mn_stride and (mn_stride < k_stride or not k_stride) else K_AXIS
    return Reading(axis == K_AXIS, codes.strides[axis] == 32 and codes.alignment(axis) == 128)


def plan_tf32(problem: Problem) -> bool:
    """False unless both operands are real float32. Others are rounded as they are widened."""
    if problem.precision not in ("tf32", "tf32x3") or problem.accumulator is not FLOAT32:
        return False
    if problem.second.exists or not (_is_plain(problem.lhs) and _is_plain(problem.rhs)):
        return False
    matrices, k_size = prod(problem.batch), problem.k_size
    tiles = matrices * blocks_for(problem.rows, _SIDE) * blocks_for(problem.columns, _SIDE)
    # K is split where there are too few tiles to fill the GPU.
    k_split = round_up(blocks_for(k_size, max(problem.plan.multiprocessors // tiles, 1)), _DEPTH)
    k_split = min(max(k_split, _LEAST_K_SPLIT), MAX_K_SPLIT)
    splits = blocks_for(k_size, k_split)
    if splits > 1 and 4 * splits * matrices * problem.rows * problem.columns > gemm.BUFFER_BYTES:
        return False
    add_with_k_splits(
        problem,
        "tf32_gemm",
        tiles * splits,
        k_split,
        SPLITS_VALUES=problem.precision == "tf32x3",
        LHS_READING=_reading(problem.lhs),
        RHS_READING=_reading(problem.rhs),
    )
    return True
