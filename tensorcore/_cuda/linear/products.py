"""Chooses how a product is formed, by its shapes, strides and formats and never by its values."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.buffers import numpy_view
from tensorcore._cuda import driver
from tensorcore._cuda.linear.batches import merged
from tensorcore._cuda.linear.carriers import arithmetic_for
from tensorcore._cuda.linear.dense import factor_in_place, multiply_densely
from tensorcore._cuda.linear.factors import (
    FLOAT32,
    INT8,
    INT32,
    INT64,
    Plane,
    Product,
    SecondTerm,
    factor_of,
    plane_of,
    row_major,
)
from tensorcore._cuda.linear.plain import multiply_in_tiles, multiply_plainly
from tensorcore._cuda.linear.thin import multiply_thinly
from tensorcore._cuda.memory import download, new_array
from tensorcore._cuda.records import Narrowing, Noise, Overflow, Rounding
from tensorcore._dtypes.descriptor import DType

# Up to this many sums, or terms, in one matrix, cuBLAS's tiles would be mostly empty.
_FEW_SUMS, _FEW_TERMS = 64, 4096

# Real scalars; the quantized tensor whose codes they are, or None; and which of their axes, or -1,
# plays each batch axis, the lines and the depth.
Operand = tuple[Array, Any, Sequence[int]]


def _run(product: Product) -> None:
    if product.batch:
        product = merged(product)
    if product.rows > product.columns:
        product = product.transposed()
    rows, sums = product.rows, product.rows * product.columns
    is_small = sums <= _FEW_SUMS or sums * product.depth <= _FEW_TERMS
    if product.sums in (INT32, INT64) and not product.has_narrow_integers:
        (multiply_plainly if is_small or rows < 8 else multiply_in_tiles)(product)
        return
    # Weights in these formats may need no widening. Integer cores want more rows than a few.
    weights = product.right.encoding.codes
    arithmetic = None
    if not is_small and (weights.bits >= 16 or (weights is INT8 and rows > 4)):
        arithmetic = arithmetic_for(product)
        if factor_in_place(product, arithmetic, 1):
            multiply_densely(product, arithmetic)
            return
    if multiply_thinly(product):
        return
    if is_small or rows <= 2:
        multiply_plainly(product)
    else:
        multiply_densely(product, arithmetic or arithmetic_for(product))


def _first_misfit(product: Product) -> tuple[int, float] | None:
    """Runs the product and waits. If a sum does not fit, it runs again to fetch the first such."""
    found = new_array(Array, INT64, 2, product.gpu.device, zeroed=True)
    product = product._replace(misfit=plane_of(found, ()))
    _run(product)
    complement = int(numpy_view(download(found), numpy.dtype(numpy.int64))[0])
    if complement == 0:
        return None
    _run(product._replace(sought=~complement))
    return ~complement, float(numpy_view(download(found), numpy.dtype(numpy.float64))[1])


@lru_cache(maxsize=16)
def _narrowing(rounding: int, overflow: int, noise: tuple[int, int, int]) -> Narrowing:
    return Narrowing(Rounding(rounding), Overflow(overflow), Noise(*noise))


def contract(
    out: Array,
    out_axes: Sequence[int],
    a: Operand,
    b: Operand,
    terms: Sequence[tuple[int, int, bool]],
    sums: DType,
    precision: str,
    modes: tuple[int, int, tuple[int, int, int]],
) -> tuple[int, float] | None:
    """Fills `out`, whose axes end with its rows and columns. Gives a misfit's index and value.

    Each term has the bits to add to the place of each factor's codes, and whether it is negated.
    `modes` has the fields of a `Narrowing`.
    """
    shape, narrowing = out.shape, _narrowing(*modes)
    *batch, rows, columns = [shape[axis] if axis >= 0 else 1 for axis in out_axes]
    kept = [-1, -2, *(axis for axis in reversed(range(len(batch))) if batch[axis] > 1)]
    sizes = tuple([batch[axis] for axis in kept[2:]])
    left_shift, right_shift, negated = terms[0] if terms else (0, 0, False)
    second = SecondTerm()
    if len(terms) == 2:
        left, right, sign = terms[1]
        second = SecondTerm(True, left - left_shift, right - right_shift, sign != negated)
    raises = narrowing.overflow == Overflow.RAISE
    indices = None
    if raises or narrowing.rounding == Rounding.STOCHASTIC:
        indices = Plane(None, 0, 0, row_major((columns, rows, *sizes), 1))
    product = Product(
        driver.gpu(out.device),
        rows,
        columns,
        a[0].shape[a[2][-1]] if terms else 0,
        sizes,
        factor_of(a[0], a[1], [a[2][axis] for axis in kept], left_shift),
        factor_of(b[0], b[1], [b[2][axis] for axis in kept], right_shift),
        sums,
        precision,
        plane_of(out, [out_axes[axis] for axis in kept]),
        out.dtype,
        narrowing,
        second,
        negated,
        indices,
    )
    if raises:
        return _first_misfit(product)
    _run(product)
    return None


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
    contract(out, (0, 1), left, right, [(0, 0, False)], out.dtype, precision, Narrowing())
