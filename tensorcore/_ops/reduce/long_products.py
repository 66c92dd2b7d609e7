"""Products kept as a fraction and an exponent, so that no partial product overflows float64."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.views import split_lanes
from tensorcore._dtypes.descriptor import DType
from tensorcore._ops.cast.convert import converted
from tensorcore._ops.delegate import delegate
from tensorcore._ops.manipulation.assembly import stack

GROUP = 1000  # fractions of modulus 0.5 to 1.5, whose product is still normal


def _ldexp(library: Any, values: Any, exponents: Any) -> Any:
    exponents = exponents.clip(-4000, 4000).astype(library.int32)
    if values.dtype.kind != "c":
        return library.ldexp(values, exponents)
    scaled = library.empty(values.shape, values.dtype)
    scaled.real[...] = library.ldexp(values.real, exponents)
    scaled.imag[...] = library.ldexp(values.imag, exponents)
    return scaled


def _frexp(library: Any, values: Any) -> Any:
    """A complex value takes the exponent of its larger part."""
    if values.dtype.kind != "c":
        return library.frexp(values)
    exponents = library.frexp(library.maximum(abs(values.real), abs(values.imag)))[1]
    return _ldexp(library, values, -exponents), exponents


def _unscaled(library: Any, product: Callable[[], Any]) -> Any:
    """A plain product; None if it left the range on the way, or if a GPU cannot tell."""
    if library is numpy:
        with suppress(FloatingPointError), numpy.errstate(over="raise", under="raise"):
            return product()
    return None


def _split_product(axes: tuple[int, ...], library: Any, values: Any) -> tuple[Any, Any]:
    kept = [axis for axis in range(values.ndim) if axis not in axes]
    shape = [1 if axis in axes else length for axis, length in enumerate(values.shape)]
    if (whole := _unscaled(library, lambda: values.prod(axes, keepdims=True))) is not None:
        values = whole
    rows, exponents = values.transpose(*kept, *axes).reshape(math.prod(shape), -1), 0
    while True:
        rows, found = _frexp(library, rows)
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
    return _ldexp(library, fraction, exponent + exponents.sum(0))[0]


def widened(part: Array, wide: DType) -> Array:
    return part if part.dtype is wide else converted(part, wide)


def product_of_parts(parts: Iterable[Array], axes: tuple[int, ...], wide: DType) -> Any:
    """The product along the axes, which are kept with length 1. Lanes become a last axis.

    `wide` is float64 or complex128.
    """
    copies = (widened(split_lanes(part), wide) for part in parts)
    split = (delegate(partial(_split_product, axes), part) for part in copies)
    return delegate(_join, *map(stack, zip(*split, strict=True)))


def product(axes: tuple[int, ...], keepdims: bool, library: Any, values: Any) -> Any:
    """For `delegate`: `prod`, which leaves the range only if its result does."""
    plain = partial(library.prod, values, axes, keepdims=keepdims)
    whole = _unscaled(library, plain) if values.size and axes else plain()
    if whole is not None:
        return whole
    whole = _ldexp(library, *_split_product(axes, library, values))
    return whole if keepdims else whole.squeeze(axes)


def _split_scan(library: Any, rows: Any) -> tuple[Any, Any]:
    """The running products along each row of a matrix."""
    count, length = rows.shape
    if length <= GROUP:
        fractions, exponents = _frexp(library, rows)
        fractions, more = _frexp(library, fractions.cumprod(1))
        return fractions, exponents.cumsum(1, library.int64) + more
    padding = library.ones((count, -length % GROUP), rows.dtype)
    groups = library.concatenate([rows, padding], axis=1).reshape(-1, GROUP)
    fractions, exponents = (part.reshape(count, -1, GROUP) for part in _split_scan(library, groups))
    carries, shifts = _split_scan(library, fractions[:, :-1, -1])
    fractions[:, 1:] *= carries[..., None]
    exponents[:, 1:] += (shifts + exponents[:, :-1, -1].cumsum(1))[..., None]
    return fractions.reshape(count, -1)[:, :length], exponents.reshape(count, -1)[:, :length]


def running_products(axis: int, library: Any, values: Any) -> Any:
    """For `delegate`: `cumprod`, in which one result outside the range spoils none after it."""
    if values.size == 0:
        return values
    if (whole := _unscaled(library, lambda: values.cumprod(axis))) is not None:
        return whole
    lines = values.swapaxes(axis, -1)
    products = _ldexp(library, *_split_scan(library, lines.reshape(-1, lines.shape[-1])))
    return products.reshape(lines.shape).swapaxes(axis, -1)
