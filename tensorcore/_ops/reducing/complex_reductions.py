"""The reductions of complex values that do not work part by part. They compute in complex128."""

from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.views import split_lanes
from tensorcore._dtypes.descriptor import DType
from tensorcore._ops.delegate import delegate, with_lanes, write_result
from tensorcore._ops.devices import allocate_shaped


def prod(array: Array, axes: tuple[int, ...], dtype: DType, keepdims: bool) -> Any:
    wide = delegate(lambda xp, x: xp.prod(x, axes, xp.complex128, keepdims=keepdims), array)
    return narrowed(with_lanes(wide, dtype.lanes), dtype)


def cumulative_prod(array: Array, axis: int, out: Array) -> None:
    write_result(
        split_lanes(out), delegate(lambda xp, x: xp.cumprod(x, axis, xp.complex128), array)
    )


def magnitudes(array: Array) -> Any:
    wide = delegate(lambda xp, x: xp.hypot(x.real, x.imag, dtype=xp.float64, order="C"), array)
    return with_lanes(wide, array.dtype.lanes)


def narrowed(wide: Array, dtype: DType) -> Array:
    return write_result(allocate_shaped(type(wide), dtype, wide.shape, wide.device), wide)
