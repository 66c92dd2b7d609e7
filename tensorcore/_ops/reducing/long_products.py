"""Products of parts that may each lie outside float64's range, as fractions and exponents."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

from tensorcore._core.array import Array
from tensorcore._ops.arranging.assembly import stack
from tensorcore._ops.cast import converted
from tensorcore._ops.delegate import delegate
from tensorcore._ops.reducing.reduction_recipes import FLOAT64

GROUP = 1000  # fractions of 0.5 or more, whose product is still normal


def _split_product(axes: tuple[int, ...], library: Any, values: Any) -> tuple[Any, Any]:
    kept = [axis for axis in range(values.ndim) if axis not in axes]
    shape = [1 if axis in axes else length for axis, length in enumerate(values.shape)]
    rows, exponents = values.transpose(*kept, *axes).reshape(math.prod(shape), -1), 0
    while True:
        rows, found = library.frexp(rows)
        exponents += found.sum(1, library.int64)
        if rows.shape[1] == 1:
            return rows.reshape(shape), library.reshape(exponents, shape)
        groups, rest = divmod(rows.shape[1], GROUP)
        parts = [rows[:, rest:].reshape(len(rows), groups, GROUP).prod(2)]
        if rest:
            parts.append(rows[:, :rest].prod(1, keepdims=True))
        rows = library.concatenate(parts, axis=1)


def _join(library: Any, fractions: Any, exponents: Any) -> Any:
    fraction, exponent = _split_product((0,), library, fractions)
    exponent = (exponent + exponents.sum(0)).clip(-4000, 4000)
    return library.ldexp(fraction, exponent.astype(library.int32))[0]


def product_of_parts(parts: Iterable[Array], axes: tuple[int, ...]) -> Any:
    """The float64 product of real arrays along the axes, which are kept with length 1."""
    split = (delegate(partial(_split_product, axes), converted(part, FLOAT64)) for part in parts)
    return delegate(_join, *map(stack, zip(*split, strict=True)))
