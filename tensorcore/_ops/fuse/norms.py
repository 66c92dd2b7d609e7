"""RMS norm and layer norm, as fused functions."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

from tensorcore._backend.plans.fuse import Method
from tensorcore._core.symbolic import Symbolic
from tensorcore._ops.elementwise.functions import maximum, rsqrt
from tensorcore._ops.exchange.importing import device_among
from tensorcore._ops.fuse.calls import Fused
from tensorcore._ops.fuse.operands import format_of, real_operand
from tensorcore._ops.fuse.reductions import deviations, scaled_rows
from tensorcore._ops.model.lanes import lane_by_lane
from tensorcore._ops.reduce import plans
from tensorcore._ops.reduce.plans import FLOAT32, FLOAT64

if TYPE_CHECKING:
    from tensorcore import Tensor

# From here `rsqrt(eps)` fits float32, and squares that underflow float64 are lost in `eps`.
_USUAL_EPS = 2.0**-200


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
    operands = (x, weight, bias, float(eps), centred)
    if format.lanes == 1 or any(isinstance(each, Symbolic) for each in operands):
        result = _fused_rows(*operands)
    else:
        result = lane_by_lane(_fused_rows, x.ndim, *operands)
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


def _in_float32(x: Any, eps: float, centred: bool) -> Any:
    values, count = x._converted(FLOAT32), x.shape[-1]
    centre = values._reduce_rows(Method.QUICK_SUM, FLOAT32, True) / count if centred else None
    squares = values._reduce_rows(Method.QUICK_SQUARES, FLOAT32, True, centre)
    if centre is not None:  # the difference of halves cannot overflow
        values = values * 0.5 - (centre * 0.5)._converted(FLOAT32)
        count, eps = count * 4, eps / 4
    factor: Any = rsqrt(squares / count + eps)
    return values * factor._converted(FLOAT32)


def _in_float64(x: Any, eps: float, centred: bool) -> Any:
    values, scale = scaled_rows(x, True, enlarges=eps < _USUAL_EPS)
    values = deviations(values) if centred else values
    spread = values._reduce_rows(Method.SQUARES, FLOAT64, True) / x.shape[-1]
    # A scaled `eps` that underflowed would turn a constant row into NaN.
    return values * rsqrt(maximum(spread + eps * scale * scale, min(eps, 2.0**-1022)))


def _normalise(x: Any, weight: Any, bias: Any, eps: float, centred: bool) -> Any:
    plan = plans.softmax(x.dtype, None)
    compute = plan.compute if eps >= _USUAL_EPS else FLOAT64
    values = (_in_float32 if compute is FLOAT32 else _in_float64)(x, eps, centred)
    if weight is not None:
        values = values * weight._converted(compute)
    if bias is not None:
        values = values + bias._converted(compute)
    return values._labelled(plan.dtype)


_fused_rows = Fused(_normalise, is_pure=True)
