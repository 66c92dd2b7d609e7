"""Cold functions, which the device's own array library computes: NumPy, or CuPy on a GPU."""

from collections.abc import Callable
from typing import Any, TypeVar

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.views import join_lanes, split_lanes
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, is_complex, is_float
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import cast_into, converted, copied
from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.devices import check_same_device
from tensorcore._ops.exchange.exporting import native_dtype

_A = TypeVar("_A", bound=Array)

_WIDER = {dtype("float32"): dtype("float64"), dtype("complex64"): dtype("complex128")}
_NARROWER = {wide: narrow for narrow, wide in _WIDER.items()}


def delegate(
    function: Callable[..., Any],
    first: _A,
    *others: Array,
    in_place: bool = False,
    work: int | None = None,
    uses_blas: bool = False,
) -> Any:
    """Calls `function(library, *views)`, and wraps the array or tuple of arrays that it returns.

    A view shares its array if the library has the format, and is an exact wider copy if not.
    `in_place` says that the function writes to the first. CuPy's own kernels take float32's
    subnormals for zero, so widen an array first where they matter. `work` is what
    `run_interruptibly` takes: by default the largest array's size.
    """
    for other in others:
        check_same_device(first, other)
    backend = backend_of(first.device)

    def prepared(array: Array) -> Array:
        array = split_lanes(array)
        if is_native(array.dtype) and backend.library_can_share(array):
            return array
        return converted(array, native_dtype(array.dtype))

    arrays = [prepared(first), *map(prepared, others)]
    work = max([array.size for array in arrays]) if work is None else work
    result = backend.call_library(function, arrays, in_place, work, uses_blas)
    if isinstance(result, tuple):
        return tuple(moved(part, first.device) for part in result)
    return moved(result, first.device)


def delegate_arithmetic(
    function: Callable[..., Any], first: Array, *others: Array, **options: Any
) -> Any:
    """`delegate`, for floats of one format. CuPy gets 64 bits, so that subnormals survive."""
    if not backend_of(first.device).library_flushes_subnormals or first.dtype.scalar not in _WIDER:
        return delegate(function, first, *others, **options)

    def changed(array: Array, formats: dict[DType, DType]) -> Array:
        format = formats.get(array.dtype.scalar)
        return array if format is None else converted(array, format.with_lanes(array.dtype.lanes))

    result: Any = delegate(function, *[changed(array, _WIDER) for array in [first, *others]])
    if isinstance(result, tuple):
        return tuple(changed(part, _NARROWER) for part in result)
    return changed(result, _NARROWER)


def is_native(format: DType) -> bool:
    """Whether `delegate` shares an array of this format, with no wider copy."""
    return native_dtype(format.scalar) is format.scalar


def with_lanes(array: _A, lanes: int) -> _A:
    """Turns the last axis back into lanes, copying if it has gaps."""
    laned = array.dtype.with_lanes(lanes)
    joined = join_lanes(array, laned)
    return with_lanes(copied(array), lanes) if joined is None else joined


def write_result(out: Array, wide: Array) -> Array:
    """Casts a result as a kernel would: the policy's modes apply only to floats under 32 bits."""
    if (is_float(out.dtype) or is_complex(out.dtype)) and finfo(out.dtype).bits < 32:
        return cast_into(out, wide)
    return cast_into(out, wide, "nearest_even", "native")
