"""Chooses how a product is formed, by its shapes, strides and formats and never by its values."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy

from tensorcore._backend.cuda.matmul.batches import merged
from tensorcore._backend.cuda.matmul.compute_types import arithmetic_for
from tensorcore._backend.cuda.matmul.gemm import factor_in_place, plan_dense
from tensorcore._backend.cuda.matmul.gemv import plan_thin
from tensorcore._backend.cuda.matmul.operands import (
    FLOAT32,
    INT8,
    INT32,
    INT64,
    Blocking,
    Layout,
    Plane,
    Product,
    SecondTerm,
    factor_of,
    plane_of,
    row_major,
)
from tensorcore._backend.cuda.matmul.plain import plan_plain, plan_tiled
from tensorcore._backend.cuda.matmul.plans import LEFT, MISFIT, NO_MEMORY, OUT, RIGHT, Plan, Run
from tensorcore._backend.cuda.runtime import driver
from tensorcore._backend.cuda.runtime.memory import download, new_array
from tensorcore._backend.cuda.runtime.records import Codec, Overflow, RandomBits, Rounding
from tensorcore._core.array import Array, placement
from tensorcore._core.buffers import numpy_view
from tensorcore._dtypes.descriptor import DType

# Up to this many sums, or terms, in one matrix, cuBLAS's tiles would be mostly empty.
_FEW_SUMS, _FEW_TERMS = 64, 4096
_NO_INDEX = 2**63 - 1

# An array's own axis, or -1, for each batch axis; then for a factor's lines and depth, or for the
# result's rows and columns.
Axes = tuple[int, ...]
# Real scalars; the quantized tensor whose codes they are, or None; and their axes.
Operand = tuple[Array, Any, Axes]
# The bits to add to the place of each factor's codes, and whether the term is negated.
Term = tuple[int, int, bool]


def _choose_steps(product: Product) -> None:
    if product.batch:
        product = merged(product)
    if product.rows > product.columns:
        product = product.transposed()
    rows, sums = product.rows, product.rows * product.columns
    is_small = sums <= _FEW_SUMS or sums * product.depth <= _FEW_TERMS
    if product.sums in (INT32, INT64) and not product.has_narrow_integers:
        (plan_plain if is_small or rows < 8 else plan_tiled)(product)
        return
    arithmetic = arithmetic_for(product)
    # The integer tensor cores want more rows than a few.
    suits_cublas = not is_small and (arithmetic.carrier is not INT8 or rows > 4)
    if suits_cublas and factor_in_place(product, arithmetic, 1):
        plan_dense(product, arithmetic)
    elif plan_thin(product):
        return
    elif is_small or rows <= 2:
        plan_plain(product)
    else:
        plan_dense(product, arithmetic)


@lru_cache(maxsize=1024)
def plan_for(
    multiprocessors: int,
    layouts: tuple[Any, ...],
    axes: tuple[Axes, Axes, Axes],
    blockings: tuple[Blocking | None, Blocking | None],
    terms: tuple[Term, ...],
    sums: DType,
    precision: str,
    rounding: int,
    overflow: int,
) -> Plan:
    """`layouts` goes by slot. `axes` has those of the result, then of the factors."""
    out = Layout(*layouts[OUT])
    *batch, rows, columns = (out.shape[axis] if axis >= 0 else 1 for axis in axes[0])
    kept = [-1, -2, *(axis for axis in reversed(range(len(batch))) if batch[axis] > 1)]
    sizes = tuple(batch[axis] for axis in kept[2:])
    out_axes, left_axes, right_axes = ([own[axis] for axis in kept] for own in axes)
    left_shift, right_shift, negated = terms[0] if terms else (0, 0, False)
    second = SecondTerm()
    if len(terms) == 2:
        left, right, sign = terms[1]
        second = SecondTerm(True, left - left_shift, right - right_shift, sign != negated)
    codec = Codec(out.dtype, Rounding(rounding), Overflow(overflow))
    raises = codec.overflow is Overflow.RAISE
    needs_indices = raises or codec.rounding is Rounding.STOCHASTIC
    product = Product(
        Plan(multiprocessors),
        rows,
        columns,
        Layout(*layouts[LEFT]).shape[left_axes[0]] if terms else 0,
        sizes,
        factor_of(layouts, LEFT, blockings[0], left_axes, left_shift),
        factor_of(layouts, RIGHT, blockings[1], right_axes, right_shift),
        sums,
        precision,
        plane_of(out, OUT, out_axes),
        codec,
        second,
        negated,
        Plane(NO_MEMORY, row_major((columns, rows, *sizes), 1)) if needs_indices else None,
        Plane(MISFIT, ()) if raises else None,
    )
    _choose_steps(product)
    return product.plan


def _parts(codes: Array, quantized: Any) -> tuple[tuple[Array | None, ...], Any]:
    """A factor's four arrays, and the fields of its `Blocking`."""
    if quantized is None:
        return (codes, None, None, None), None
    scheme = quantized.scheme
    factor = quantized.tensor_scale if scheme.tensor_scale is True else None
    blocking = (quantized.axis, scheme.block, float(scheme.tensor_scale or 1))
    return (codes, quantized.scales, quantized.zero_points, factor), blocking


def _overflow_word(run: Run, index: int, dtype: type) -> Any:
    return numpy_view(download(run.arrays[MISFIT]), numpy.dtype(dtype))[index].item()


def contract(
    out: Array,
    out_axes: Axes,
    a: Operand,
    b: Operand,
    terms: tuple[Term, ...],
    sums: DType,
    precision: str = "float32",
    rounding: int = Rounding.NEAREST_EVEN,
    overflow: int = Overflow.NATIVE,
    random_bits: Sequence[int] = RandomBits(),
) -> tuple[int, float] | None:
    """Fills `out`. If overflow raises, it waits, and gives the first misfit's index and value."""
    gpu = driver.gpu(out.device)
    left, left_blocking = _parts(a[0], a[1])
    right, right_blocking = _parts(b[0], b[1])
    overflowed = (
        new_array(Array, INT64, 2, gpu.device, True) if overflow == Overflow.RAISE else None
    )
    arrays = [None, out, *left, *right, overflowed]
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
        (left_blocking, right_blocking),
        terms,
        sums,
        precision,
        rounding,
        overflow,
    )
    run = Run(gpu, arrays, addresses, blocks, (_NO_INDEX, *random_bits))
    plan(run)
    if overflowed is None or (index := ~_overflow_word(run, 0, numpy.int64)) < 0:
        return None
    # Only now is it known whose value to keep.
    plan(run._replace(sought_and_random_bits=(index, *random_bits)))
    return index, _overflow_word(run, 1, numpy.float64)


def multiply(out: Array, a: Any, b: Any, precision: str = "float32") -> None:
    """`out = a @ b.T` for matrices, summed in the format of `out`: float32 or float64.

    The factors may have any real format that the sums hold, and may be quantized.
    """
    if out.size == 0:
        return
    left, right = (
        (x, None, (0, 1)) if isinstance(x, Array) else (x.codes, x, (0, 1)) for x in (a, b)
    )
    precision = precision if out.dtype is FLOAT32 else "float32"
    contract(out, (0, 1), left, right, ((0, 0, False),), out.dtype, precision)
