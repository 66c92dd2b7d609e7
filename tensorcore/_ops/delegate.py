"""Cold functions, which the device's own array library computes: NumPy, on the CPU."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy

from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_numpy
from tensorcore._core.views import join_lanes
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, is_complex, is_float
from tensorcore._ops.cast import cast_into, copied
from tensorcore._ops.exporting import native_dtype, to_native

_A = TypeVar("_A", bound=Array)


def delegate(function: Callable[..., Any], first: _A, *others: Array) -> Any:
    """Calls `function(library, *views)`, and wraps the array or tuple of arrays that it returns.

    A view shares its array if the library has the format, and is an exact wider copy if not.
    """
    with numpy.errstate(all="ignore"):
        result = function(numpy, to_native(first), *map(to_native, others))
    if isinstance(result, tuple):
        return tuple(view_of_numpy(type(first), numpy.asarray(part)) for part in result)
    return view_of_numpy(type(first), numpy.asarray(result))


def is_native(format: DType) -> bool:
    """Whether `delegate` shares an array of this format, with no wider copy."""
    return native_dtype(format.scalar) is format.scalar


def with_lanes(array: _A, lanes: int) -> _A:
    """Takes back the last axis that lanes become in a view."""
    laned = array.dtype.with_lanes(lanes)
    joined = join_lanes(array, laned)
    return with_lanes(copied(array), lanes) if joined is None else joined


def write_result(out: Array, wide: Array) -> Array:
    """Narrows a result as a kernel's is narrowed: by the policy only for floats under 32 bits."""
    if (is_float(out.dtype) or is_complex(out.dtype)) and finfo(out.dtype).bits < 32:
        return cast_into(out, wide)
    return cast_into(out, wide, "nearest_even", "native")
