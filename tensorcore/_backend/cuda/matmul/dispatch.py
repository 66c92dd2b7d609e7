"""Chooses a matmul's kernels, by its shapes, strides and formats and never by its values."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy

from tensorcore._backend.cuda.matmul.batches import merged
from tensorcore._backend.cuda.matmul.compute_types import arithmetic_for
from tensorcore._backend.cuda.matmul.gemm import operand_in_place, plan_gemm
from tensorcore._backend.cuda.matmul.gemv import plan_gemv
from tensorcore._backend.cuda.matmul.operands import (
    FLOAT32,
    INT8,
    INT32,
    INT64,
    Blocking,
    Layout,
    Plane,
    Problem,
    SecondTerm,
    operand_of,
    plane_of,
    row_major,
)
from tensorcore._backend.cuda.matmul.naive import plan_naive, plan_integer_gemm
from tensorcore._backend.cuda.matmul.launches import LHS, OVERFLOWED, NO_MEMORY, OUT, RHS, LaunchPlan, Run
from tensorcore._backend.cuda.runtime import driver
from tensorcore._backend.cuda.runtime.memory import download, new_array
from tensorcore._backend.cuda.runtime.records import Codec, Overflow, RandomBits, Rounding
from tensorcore._core.array import Array, placement
from tensorcore._core.buffers import numpy_view
from tensorcore._dtypes.descriptor import DType

# Up to this many sums, or terms, in one matrix, cuBLAS's tiles would be mostly empty.
_FEW_SUMS, _FEW_TERMS = 64, 4096
_NO_INDEX = 2**63 - 1

# An array's own axis, or -1, for each batch axis; then for an operand's MN and K, or for the
# result's M and N.
Axes = tuple[int, ...]
# Real scalars; the quantized tensor whose codes they are, or None; and their axes.
Argument = tuple[Array, Any, Axes]
# The bits to add to the position of each operand's codes, and whether the term is negated.
Term = tuple[int, int, bool]


def _choose_steps(problem: Problem) -> None:
    if problem.batch:
        problem = merged(problem)
    if problem.rows > problem.columns:
        problem = problem.transposed()
    rows, count = problem.rows, problem.rows * problem.columns
    is_small = count <= _FEW_SUMS or count * problem.k_size <= _FEW_TERMS
    if problem.accumulator in (INT32, INT64) and not problem.has_narrow_integers:
        (plan_naive if is_small or rows < 8 else plan_integer_gemm)(problem)
        return
    arithmetic = arithmetic_for(problem)
    # The integer tensor cores need M > 4 to be worth using.
    suits_cublas = not is_small and (arithmetic.compute_type is not INT8 or rows > 4)
    if suits_cublas and operand_in_place(problem, arithmetic, 1):
        plan_gemm(problem, arithmetic)
    elif plan_gemv(problem):
        return
    elif is_small or rows <= 2:
        plan_naive(problem)
    else:
        plan_gemm(problem, arithmetic)


@lru_cache(maxsize=1024)
def plan_for(
    multiprocessors: int,
    layouts: tuple[Any, ...],
    axes: tuple[Axes, Axes, Axes],
    blockings: tuple[Blocking | None, Blocking | None],
    terms: tuple[Term, ...],
    accumulator: DType,
    precision: str,
    rounding: int,
    overflow: int,
) -> LaunchPlan:
    """`layouts` is indexed by slot. `axes` has those of the result, then of lhs and rhs."""
    out = Layout(*layouts[OUT])
    *batch, rows, columns = (out.shape[axis] if axis >= 0 else 1 for axis in axes[0])
    kept = [-1, -2, *(axis for axis in reversed(range(len(batch))) if batch[axis] > 1)]
    sizes = tuple(batch[axis] for axis in kept[2:])
    out_axes, lhs_axes, rhs_axes = ([own[axis] for axis in kept] for own in axes)
    lhs_shift, rhs_shift, negated = terms[0] if terms else (0, 0, False)
    second = SecondTerm()
    if len(terms) == 2:
        lhs, rhs, sign = terms[1]
        second = SecondTerm(True, lhs - lhs_shift, rhs - rhs_shift, sign != negated)
    codec = Codec(out.dtype, Rounding(rounding), Overflow(overflow))
    raises = codec.overflow is Overflow.RAISE
    needs_indices = raises or codec.rounding is Rounding.STOCHASTIC
    problem = Problem(
        LaunchPlan(multiprocessors),
        rows,
        columns,
        Layout(*layouts[LHS]).shape[lhs_axes[0]] if terms else 0,
        sizes,
        operand_of(layouts, LHS, blockings[0], lhs_axes, lhs_shift),
        operand_of(layouts, RHS, blockings[1], rhs_axes, rhs_shift),
        accumulator,
        precision,
        plane_of(out, OUT, out_axes),
        codec,
        second,
        negated,
        Plane(NO_MEMORY, row_major((columns, rows, *sizes), 1)) if needs_indices else None,
        Plane(OVERFLOWED, ()) if raises else None,
    )
    _choose_steps(problem)
    return problem.plan


def _planes(codes: Array, quantized: Any) -> tuple[tuple[Array | None, ...], Any]:
    """An operand's arrays, and the fields of its `Blocking`."""
    if quantized is None:
        return (codes, None, None, None), None
    scheme = quantized.scheme
    tensor_scale = quantized.tensor_scale if scheme.tensor_scale is True else None
    blocking = (quantized.axis, scheme.block, float(scheme.tensor_scale or 1))
    return (codes, quantized.scales, quantized.zero_points, tensor_scale), blocking


def _overflow_word(run: Run, index: int, dtype: type) -> Any:
    return numpy_view(download(run.arrays[OVERFLOWED]), numpy.dtype(dtype))[index].item()


def run_matmul(
    out: Array,
    out_axes: Axes,
    a: Argument,
    b: Argument,
    terms: tuple[Term, ...],
    accumulator: DType,
    precision: str = "float32",
    rounding: int = Rounding.NEAREST_EVEN,
    overflow: int = Overflow.NATIVE,
    random_bits: Sequence[int] = RandomBits(),
) -> tuple[int, float] | None:
    """Fills `out`. If overflow raises, waits, and returns the first overflow's index and value."""
    gpu = driver.gpu(out.device)
    lhs, lhs_blocking = _planes(a[0], a[1])
    rhs, rhs_blocking = _planes(b[0], b[1])
    overflowed = (
        new_array(Array, INT64, 2, gpu.device, True) if overflow == Overflow.RAISE else None
    )
    arrays = [None, out, *lhs, *rhs, overflowed]
    layouts: list[Any] = [None] * len(arrays)
    addresses, blocks = [0] * len(arrays), layouts.copy()
    for slot, array in enumerate(arrays):
        if array is not None:
            address, offset, strides, blocks[slot] = placement(array)
            addresses[slot] = address + (offset >> 3)
            layouts[slot] = array.dtype, array.shape, strides, (8 * address + offset) % 128
    plan = plan_for(
        gpu.multiprocessors,
        tuple(layouts),
        (out_axes, a[2], b[2]),
        (lhs_blocking, rhs_blocking),
        terms,
        accumulator,
        precision,
        rounding,
        overflow,
    )
    run = Run(gpu, arrays, addresses, blocks, (_NO_INDEX, *random_bits))
    plan(run)
    if overflowed is None or (index := ~_overflow_word(run, 0, numpy.int64)) < 0:
        return None
    # The first run found the least index that overflows. A second one fetches its value.
    plan(run._replace(sought_and_random_bits=(index, *random_bits)))
    return index, _overflow_word(run, 1, numpy.float64)


def multiply(out: Array, a: Any, b: Any, precision: str = "float32") -> None:
    """`out = a @ b.T` for matrices, summed in the dtype of `out`: float32 or float64.

    The operands may have any real format that it holds, and may be quantized.
    """
    if out.size == 0:
        return
    lhs, rhs = (
        (x, None, (0, 1)) if isinstance(x, Array) else (x.codes, x, (0, 1)) for x in (a, b)
    )
    precision = precision if out.dtype is FLOAT32 else "float32"
    run_matmul(out, (0, 1), lhs, rhs, ((0, 0, False),), out.dtype, precision)
