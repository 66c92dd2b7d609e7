"""Comparison within a tolerance."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorcore._core.policy.resolve import default_device
from tensorcore._core.views import split_lanes
from tensorcore._dtypes.promotion import promote
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import converted
from tensorcore._ops.elementwise import functions
from tensorcore._ops.exchange.importing import device_among, get_tensor_class, wide_values

if TYPE_CHECKING:
    from tensorcore import Tensor

FLOAT64 = dtype("float64")


def isclose(
    a: object, b: object, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, in float64. An infinity is close to itself."""
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"tolerances cannot be negative or NaN, but are {rtol} and {atol}")
    device = default_device(device_among((a, b)))
    given = [wide_values(get_tensor_class(), x, FLOAT64, device) for x in (a, b)]
    x, y = (converted(each, promote(each.dtype, FLOAT64)) for each in given)
    within = functions.abs(x - y) <= float(atol) + float(rtol) * functions.abs(y)
    close = (within & functions.isfinite(x) & functions.isfinite(y)) | (x == y)
    return close | (functions.isnan(x) & functions.isnan(y)) if equal_nan else close


def allclose(
    a: object, b: object, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds for every value, in every lane."""
    close = isclose(a, b, rtol, atol, equal_nan)
    return bool(split_lanes(close).all())
