"""The reductions of complex values that do not work part by part. They compute in complex128."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from tensorcore._core.array import Array
from tensorcore._core.views import split_lanes
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.delegate import delegate, with_lanes, write_result
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.reduce.long_products import product, running_products, widened

if TYPE_CHECKING:
    from tensorcore import Tensor


def _widened(array: Array) -> Array:
    """CuPy's own cast would flush float32's subnormals to zero."""
    return widened(array, as_dtype("complex128").with_lanes(array.dtype.lanes))


def prod(array: Array, axes: tuple[int, ...], dtype: DType, keepdims: bool) -> Tensor:
    wide = delegate(partial(product, axes, keepdims), _widened(array))
    return narrowed(with_lanes(wide, dtype.lanes), dtype)


def cumulative_prod(array: Array, axis: int, out: Array) -> None:
    write_result(split_lanes(out), delegate(partial(running_products, axis), _widened(array)))


def magnitudes(array: Array) -> Any:
    found = delegate(lambda xp, x: xp.hypot(x.real, x.imag), _widened(array))
    return with_lanes(found, array.dtype.lanes)


def narrowed(wide: Tensor, dtype: DType) -> Tensor:
    out = allocate_shaped(type(wide), dtype, wide.shape, wide.device)
    write_result(out, wide)
    return out
