"""Delegation for functions of stacks of matrices: their formats, and their lanes."""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any, TypeVar, cast

from tensorcore._core.array import Array
from tensorcore._core.views import split_lanes
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, is_complex, is_float
from tensorcore._dtypes.promotion import floating, promote
from tensorcore._ops.cast.convert import cast_into, converted
from tensorcore._ops.delegate import delegate_arithmetic, with_lanes
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.exporting import native_dtype
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.manipulation.matrices import matrix_shape
from tensorcore._ops.manipulation.shapes import along, broadcast_shapes, moveaxis

_A = TypeVar("_A", bound=Array)


def matrices(x: _A, name: str, square: bool = False) -> _A:
    array = cast(_A, operand(x))
    rows, columns = matrix_shape(array, name)
    if square and rows != columns:
        raise ValueError(f"{name} needs square matrices, but the shape is {array.shape}")
    return array


def inexact_dtype(format: DType) -> DType:
    """The scalar format of a result that integers and the narrowest floats are too coarse for."""
    format = floating(format.scalar)
    return format if format.bits >= 16 else native_dtype(format)


def working_copy(array: _A, format: DType) -> _A:
    """The array in the native format that holds `format`; itself if it has that."""
    working = native_dtype(format).with_lanes(array.dtype.lanes)
    return array if array.dtype is working else converted(array, working)


def rounded(array: _A, format: DType) -> _A:
    """A float result in `format`, or in its parts' format if it is real, by the policy's modes."""
    if is_complex(format) and not is_complex(array.dtype):
        format = finfo(format).dtype
    inexact = is_complex(array.dtype) or is_float(array.dtype)
    if not inexact or array.dtype.scalar is format or is_complex(array.dtype) > is_complex(format):
        return array
    format = format.with_lanes(array.dtype.lanes)
    return cast_into(allocate_shaped(type(array), format, array.shape, array.device), array)


def on_matrices(function: Callable[..., Any], *operands: Array) -> Any:
    """Delegates a function of the last two axes. Lanes go as one more axis of the stack."""
    promoted = reduce(promote, [array.dtype for array in operands])
    format, lanes = inexact_dtype(promoted), promoted.lanes
    depth = len(broadcast_shapes(*(array.shape[:-2] for array in operands)))

    def prepared(array: Array) -> Array:
        array = working_copy(array, format)
        if array.dtype.lanes != 1:
            return moveaxis(split_lanes(array), -1, -3)
        return array if lanes == 1 else along(array, array.ndim - 2, None)

    def finished(array: Array) -> Array:
        array = rounded(array, format)
        return array if lanes == 1 else with_lanes(moveaxis(array, depth, -1), lanes)

    # A factorization's time for each value grows with the shorter side.
    stacked = prod(broadcast_shapes(*(array.shape[:-2] for array in operands))) * lanes
    values = stacked * max(max(array.shape[-2:]) * array.shape[-2] for array in operands)
    work = values * max(min(operands[0].shape[-2:]) // 16, 4)
    result = delegate_arithmetic(function, *map(prepared, operands), work=work, uses_blas=True)
    return tuple(map(finished, result)) if isinstance(result, tuple) else finished(result)
