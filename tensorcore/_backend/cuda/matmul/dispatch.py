"""Chooses a matmul's kernels, by its shapes, strides and formats and never by its values."""

from functools import lru_cache
from typing import Any

import numpy

from tensorcore._backend.cuda.matmul.batches import merged
from tensorcore._backend.cuda.matmul.compute_types import arithmetic_for
from tensorcore._backend.cuda.matmul.dtypes import FLOAT32, INT8, INT32, INT64
from tensorcore._backend.cuda.matmul.gemm import operand_in_place, plan_gemm
from tensorcore._backend.cuda.matmul.gemv import plan_gemv
from tensorcore._backend.cuda.matmul.launches import (
    FIRST_BUFFER,
    LHS,
    NO_MEMORY,
    OUT,
    OVERFLOWED,
    RHS,
    LaunchPlan,
    Run,
)
from tensorcore._backend.cuda.matmul.naive import plan_integer_gemm, plan_naive
from tensorcore._backend.cuda.matmul.operands import (
    Blocking,
    Layout,
    Plane,
    Problem,
    SecondTerm,
    operand_of,
    plane_of,
    row_major,
)
from tensorcore._backend.cuda.matmul.tf32 import PRECISIONS as TF32_PRECISIONS, plan_tf32
from tensorcore._backend.cuda.quantize.decode import codebook_on
from tensorcore._backend.cuda.runtime import driver
from tensorcore._backend.cuda.runtime.launch import Step
from tensorcore._backend.cuda.runtime.memory import download, new_array
from tensorcore._backend.cuda.runtime.records import CastMode, Codec, Overflow, Rounding
from tensorcore._backend.plans.matmul import MatmulOperand, MatmulPlan
from tensorcore._core.array import Array, placement
from tensorcore._core.buffers import numpy_view
from tensorcore._core.encoded import BlockView, Encoded, block_view
from tensorcore._core.views import split_lanes, split_parts
from tensorcore._dtypes.descriptor import DType

# Up to this many sums, or terms, in one matrix, cuBLAS's tiles would be mostly empty.
_FEW_SUMS, _FEW_TERMS = 64, 4096
_NO_INDEX = 2**63 - 1
_NO_PLANES = (None,) * (RHS - LHS - 1)

# An array's own axis, or -1, for each batch axis; then for an operand's MN and K, or for the
# result's M and N.
Axes = tuple[int, ...]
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
    rounds_to_tf32 = problem.precision in TF32_PRECISIONS
    if suits_cublas and not rounds_to_tf32 and operand_in_place(problem, arithmetic, 1):
        plan_gemm(problem, arithmetic)
    elif plan_gemv(problem):
        return
    elif is_small or rows <= 2:
        plan_naive(problem)
    elif rounds_to_tf32:
        plan_tf32(problem)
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
    codec: Codec,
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


def _planes(view: BlockView) -> tuple[tuple[Array | None, ...], Blocking | None]:
    """An operand's arrays, in the order of their slots."""
    if view.scales is None:
        return (view.codes, *_NO_PLANES), None
    has_offsets = view.offsets is not None
    planes = (
        view.codes,
        view.scales,
        view.offsets if has_offsets else view.zero_points,
        view.super_scales,
        view.super_offsets,
        view.tensor_scale,
        None if view.codebook is None else codebook_on(view.codes.device, view.codebook),
    )
    blocks = (view.axis, view.block, view.super_block, view.block_rows)
    return planes, Blocking(*blocks, view.fixed_scale, has_offsets)


def _real_view(x: MatmulOperand) -> BlockView:
    return x.view or BlockView(split_parts(split_lanes(x.codes)))


def _overflow_word(run: Run, index: int, dtype: type) -> Any:
    return numpy_view(download(run.arrays[OVERFLOWED]), numpy.dtype(dtype))[index].item()


def _run(
    out: Array,
    a: BlockView,
    b: BlockView,
    axes: tuple[Axes, Axes, Axes],
    terms: tuple[Term, ...],
    accumulator: DType,
    precision: str,
    cast_mode: CastMode,
) -> tuple[int, float] | None:
    """Fills `out`. If overflow raises, waits, and returns the first overflow's index and value."""
    gpu, (rounding, overflow, random_bits) = driver.gpu(out.device), cast_mode
    lhs, lhs_blocking = _planes(a)
    rhs, rhs_blocking = _planes(b)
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
        axes,
        (lhs_blocking, rhs_blocking),
        terms,
        accumulator,
        precision,
        Codec(out.dtype, rounding, overflow),
    )
    run = Run(gpu, arrays, addresses, blocks, (_NO_INDEX, *random_bits))
    plan(run)
    if overflowed is None or (index := ~_overflow_word(run, 0, numpy.int64)) < 0:
        return None
    # The first run found the least index that overflows. A second one fetches its value.
    plan(run._replace(sought_and_random_bits=(index, *random_bits)))
    return index, _overflow_word(run, 1, numpy.float64)


def matmul(plan: MatmulPlan, cast_mode: CastMode) -> tuple[int, float] | None:
    operands = _real_view(plan.lhs), _real_view(plan.rhs), plan.axis_maps()
    return _run(plan.out, *operands, plan.real_terms(), plan.accumulator, plan.precision, cast_mode)


def plan_product(out: Array, a: Array, b: Array) -> Step:
    """`multiply` for any three arrays that have these layouts and alignments. None is empty."""

    def by_slot(items: list[Any], blank: Any) -> list[Any]:
        planes = [blank] * len(_NO_PLANES)
        return [blank, items[0], items[1], *planes, items[2], *planes, blank]

    def layout_of(array: Array) -> tuple[Any, ...]:
        address, offset, strides, _ = placement(array)
        return array.dtype, array.shape, strides, (8 * address + offset) % 128

    def step(addresses: list[int], blocks: list[Any]) -> None:
        arrays = [None] * FIRST_BUFFER
        plan(Run(gpu, arrays, by_slot(addresses, 0), by_slot(blocks, None), (_NO_INDEX, 0, 0, 0)))

    gpu, layouts = driver.gpu(out.device), by_slot([*map(layout_of, (out, a, b))], None)
    product = ((0, 1),) * 3, (None, None), ((0, 0, False),), out.dtype, "float32", Codec(out.dtype)
    plan = plan_for(gpu.multiprocessors, tuple(layouts), *product)
    return step


def multiply(
    out: Array, a: Array | Encoded, b: Array | Encoded, precision: str = "float32"
) -> None:
    """`out = a @ b.T` for matrices, summed in the dtype of `out`: float32 or float64.

    The operands may have any real format that it holds, and may be quantized but not permuted.
    """
    if out.size == 0:
        return
    operands = block_view(a), block_view(b), ((0, 1), (0, 1), (0, 1))
    precision = precision if out.dtype is FLOAT32 else "float32"
    _run(out, *operands, ((0, 0, False),), out.dtype, precision, CastMode())
