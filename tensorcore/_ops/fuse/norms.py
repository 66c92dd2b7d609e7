"""RMS norm and layer norm, as fused functions."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

from tensorcore._backend.plans.fuse import Method
from tensorcore._ops.elementwise.functions import rsqrt
from tensorcore._ops.exchange.importing import device_among
from tensorcore._ops.fuse.calls import Fused
from tensorcore._ops.fuse.operands import format_of, real_operand
from tensorcore._ops.reduce import plans
from tensorcore._ops.reduce.functions import mean, var, vector_norm
from tensorcore._ops.reduce.plans import FLOAT64

if TYPE_CHECKING:
    from tensorcore import Tensor


def rms_norm(x: object, /, weight: object = None, *, eps: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x * x) + eps) * weight` over the last axis.

    The result has the format that `mean` gives.
    """
    return _norm("rms_norm", x, weight, None, eps)


def layer_norm(
    x: object, /, weight: object = None, bias: object = None, *, eps: float = 1e-5
) -> Tensor:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` over the last axis.

    The result has the format that `mean` gives.
    """
    return _norm("layer_norm", x, weight, bias, eps)


def _norm(name: str, x: Any, weight: Any, bias: Any, eps: float) -> Tensor:
    centred = name == "layer_norm"
    result: Tensor = _fused_rows._replay((x, weight, bias, eps, centred))
    if result is not None:  # like arguments have passed the checks below
        return result
    device = device_among((x, weight, bias))
    x = real_operand(name, x, device)
    shape, format = x.shape, format_of(x)
    if not shape:
        raise ValueError(f"{name} works over the last axis, and a 0-d tensor has none")
    if (type(eps) is not float and not isinstance(eps, Real)) or not eps >= 0:
        raise ValueError(f"eps is a number of 0 or more, not {eps!r}")
    weight = _parameter(name, "weight", weight, x)
    bias = _parameter(name, "bias", bias, x)
    if format.lanes == 1:
        result = _fused_rows(x, weight, bias, float(eps), centred)
        return result
    # A fused function does not reduce lanes.
    options: dict[str, Any] = {"axis": -1, "keepdims": True, "dtype": FLOAT64}
    if centred:
        centre, spread = mean(x, **options), var(x, **options)
    else:
        centre, spread = None, vector_norm(x, **options) ** 2 / shape[-1]
    result = _fused_normalise(x, weight, bias, float(eps), centre, spread)
    return result


def _parameter(name: str, role: str, value: object, x: Any) -> Any:
    """A weight or a bias, which must broadcast to x without enlarging it."""
    if value is None:
        return None
    array = real_operand(name, value, x.device)
    own, shape = array.shape, x.shape
    if own != shape[-1:]:
        pairs = zip(reversed(own), reversed(shape), strict=False)
        if len(own) > len(shape) or any(length not in (1, whole) for length, whole in pairs):
            raise ValueError(f"a {role} of shape {own} does not broadcast to x, of shape {shape}")
    if format_of(array).lanes not in (1, format_of(x).lanes):
        raise TypeError(f"a {role} of {array.dtype} has other lanes than x, of {format_of(x)}")
    return array


def _normalise(x: Any, weight: Any, bias: Any, eps: float, centre: Any, spread: Any) -> Any:
    """`centre` and `spread` are float64 statistics of the rows."""
    plan = plans.softmax(x.dtype, None)
    values = x._converted(plan.compute)
    if centre is not None:
        values = values - centre._converted(plan.compute)
    factor: Any = rsqrt(spread + eps)
    values = values * factor._converted(plan.compute)
    if weight is not None:
        values = values * weight._converted(plan.compute)
    if bias is not None:
        values = values + bias._converted(plan.compute)
    return values._labelled(plan.dtype)


def _normalise_rows(x: Any, weight: Any, bias: Any, eps: float, centred: bool) -> Any:
    compute, count = plans.softmax(x.dtype, None).compute, x.shape[-1]
    centre = x._reduce_rows(Method.QUICK_SUM, compute, True) / count if centred else None
    spread = x._reduce_rows(Method.QUICK_SQUARES, compute, True, centre) / count
    return _normalise(x, weight, bias, eps, centre, spread)


_fused_normalise, _fused_rows = Fused(_normalise), Fused(_normalise_rows, is_pure=True)
