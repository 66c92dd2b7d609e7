"""The matmuls that suit neither cuBLAS nor the GEMV kernels."""

from math import prod

from tensorcore._backend.cuda.matmul.epilogue import MAX_K_SPLIT, add_with_k_splits
from tensorcore._backend.cuda.matmul.operands import K_AXIS, MN_AXIS, Problem
from tensorcore._backend.cuda.runtime.launch import THREADS, WARP, blocks_for

_RESIDENT_THREADS = 2048  # on one multiprocessor
_FEWEST_TERMS, _MOST_TERMS = 32, 4096  # for one thread, once K is split
_TILE = 64


def plan_naive(problem: Problem) -> None:
    sums = prod(problem.batch) * problem.rows * problem.columns
    # Threads share a sum if the larger operand is contiguous along K, so that their loads coalesce.
    strides = problem.rhs.codes.strides
    others = [abs(stride) for stride in strides[MN_AXIS:] if stride]
    group = 1
    if not others or 0 < abs(strides[K_AXIS]) <= min(others):
        group = min(WARP, 1 << (problem.k_size // 8).bit_length())
    wanted_splits = blocks_for(_RESIDENT_THREADS * problem.plan.multiprocessors, sums * group)
    terms = min(max(blocks_for(problem.k_size, wanted_splits * group), _FEWEST_TERMS), _MOST_TERMS)
    k_split = min(terms * group, MAX_K_SPLIT)
    blocks = blocks_for(max(1, blocks_for(problem.k_size, k_split)) * sums * group, THREADS)
    constants = {"SECOND_TERM": problem.second, "ROUNDING": problem.rounding, "GROUP": group}
    add_with_k_splits(problem, "naive_matmul", blocks, k_split, **constants)


def plan_integer_gemm(problem: Problem) -> None:
    """For integers whose sums wrap, and so need no K-splits."""
    tiles = blocks_for(problem.rows, _TILE) * blocks_for(problem.columns, _TILE)
    add_with_k_splits(problem, "integer_gemm", prod(problem.batch) * tiles, problem.k_size)
