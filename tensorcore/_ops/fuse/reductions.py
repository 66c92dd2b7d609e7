"""Records a reduction over the last axis, with the formats that the plain function uses."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorcore._backend.plans.fuse import LONGEST_ROW, Method
from tensorcore._core.views import normalise_axes
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_complex, is_float
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.elementwise import functions
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.reduce import plans
from tensorcore._ops.reduce.plans import BOOL, FLOAT32, FLOAT64, INT64, UINT64
from tensorcore._ops.reduce.scaling import needs_scaling, scale_for

# Given stand-ins, these return stand-ins.
_each: Any = functions

# The methods of `Tensor` that come here.
METHODS = {"sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all"}


def record(name: str, x: Any, options: dict[str, Any]) -> Any:
    recorder = _RECORDERS.get(name)
    if recorder is None:
        raise TypeError(f"{name} cannot be fused; return the values, and apply it to the result")
    axis, ndim = options.pop("axis", None), x.ndim
    if not ndim or normalise_axes(axis, ndim) != (ndim - 1,):
        raise wrong_axis(name, axis, x)
    if "ddof" in options:  # as the methods of `Tensor` take it
        options["correction"] = options.pop("ddof")
    if options and options.get("dtype") is not None:
        options["dtype"] = as_dtype(options["dtype"])
    return recorder(x, **options)


def wrong_axis(name: str, axis: object, x: Any) -> TypeError:
    return TypeError(
        f"a fused function reduces only over the last axis, but {name} has axis={axis} for the "
        f"shape {x.shape}; pass axis=-1, or reduce the function's result"
    )


def scaled_rows(x: Any, keepdims: bool, enlarges: bool = True) -> tuple[Any, Any]:
    """The values in float64, each row times its `scale_for`; and those scales."""
    values = x._converted(FLOAT64)
    if not needs_scaling(x.dtype):
        return values, 1.0
    largest = abs(values)._reduce_rows(Method.MAX, FLOAT64, keepdims)
    scale = scale_for(largest, enlarges)
    return values * _along_rows(scale, keepdims), scale


def deviations(values: Any) -> Any:
    """Of float64 values, from their mean. A second step takes out that mean's rounding error."""
    for _ in range(2):
        values = values - values._reduce_rows(Method.SUM, FLOAT64, True) / values.shape[-1]
    return values


def _along_rows(result: Any, keepdims: bool) -> Any:
    return result if keepdims else result[..., None]


def _sum(x: Any, compute: DType, keepdims: bool, divisor: int = 1) -> Any:
    total = x._reduce_rows(Method.SUM, compute, keepdims)
    total = total if divisor == 1 else total / divisor
    if not needs_scaling(x.dtype) or (divisor == 1 and x.shape[-1] <= LONGEST_ROW):
        return total
    # The result may fit where the total, or a segment's, does not.
    small = (x._converted(FLOAT64) * 2.0**-64)._reduce_rows(Method.SUM, FLOAT64, keepdims)
    return where(_each.isfinite(total), total, small / divisor * 2.0**64)


def _product(x: Any, compute: DType, keepdims: bool) -> Any:
    if x.shape[-1] <= LONGEST_ROW:
        return x._reduce_rows(Method.PRODUCT, compute, keepdims)
    # A segment's product could leave the range, so the exponent comes from the logarithms.
    values = x._converted(FLOAT64)
    significand = values._reduce_rows(Method.SIGNIFICAND, FLOAT64, keepdims)
    logarithm = _each.log2(abs(values))._reduce_rows(Method.SUM, FLOAT64, keepdims)
    exponent = _each.round(logarithm - _each.log2(abs(significand)))
    half = _each.floor(exponent / 2)
    product = significand * 2.0**half * 2.0 ** (exponent - half)
    return where(_each.isfinite(exponent), product, significand)


def _total(name: str, x: Any, dtype: DType | None = None, keepdims: bool = False) -> Any:
    plan = plans.total(name, x.dtype, dtype)
    if plan.result is FLOAT64:
        total = (_sum if name == "sum" else _product)(x, plan.compute, keepdims)
    else:
        if plan.cast is not None:
            x = x.astype(plan.cast.with_lanes(x.dtype.lanes), overflow="native")
        method = Method.INTEGER_SUM if name == "sum" else Method.INTEGER_PRODUCT
        total = x._reduce_rows(method, INT64, keepdims)
    if dtype is not None and is_complex(dtype):
        return total.astype(dtype)
    return total._labelled(plan.dtype)


def _mean(x: Any, dtype: DType | None = None, keepdims: bool = False) -> Any:
    plan = plans.mean(x.dtype, dtype)
    return _sum(x, plan.compute, keepdims, x.shape[-1])._labelled(plan.dtype)


def _variance(
    name: str, x: Any, correction: float = 0, dtype: DType | None = None, keepdims: bool = False
) -> Any:
    plan, count = plans.variance(name, x.dtype, dtype), x.shape[-1]
    freedom = float(count - correction) if count > correction else math.nan
    if plan.compute is FLOAT32:
        centre = x._reduce_rows(Method.WIDE_SUM, FLOAT32, True) / count
        variance = x._reduce_rows(Method.SQUARES, FLOAT32, keepdims, centre) / freedom
        return (variance if name == "var" else _each.sqrt(variance))._labelled(plan.dtype)
    values, scale = scaled_rows(x, keepdims)
    variance = deviations(values)._reduce_rows(Method.SQUARES, FLOAT64, keepdims) / freedom
    scaled = variance / scale if name == "var" else _each.sqrt(variance)
    return (scaled / scale)._labelled(plan.dtype)


def _extreme(name: str, x: Any, keepdims: bool = False) -> Any:
    if x.shape[-1] == 0:
        raise ValueError(f"{name} needs a value, but a reduced axis has length 0")
    if is_float(x.dtype):
        compute = FLOAT64 if x._held is FLOAT64 else plans.extreme(name, x.dtype).compute
        extreme = x._reduce_rows(Method.MIN if name == "min" else Method.MAX, compute, keepdims)
        return extreme._converted(x._held)._labelled(x.dtype)
    method = Method.INTEGER_MIN if name == "min" else Method.INTEGER_MAX
    if x.dtype is not UINT64:
        return x._reduce_rows(method, INT64, keepdims)._converted(x.dtype)
    sign = -(1 << 63)  # flipping it gives int64 values in the same order
    flipped = (x._converted(INT64) ^ sign)._reduce_rows(method, INT64, keepdims)
    return (flipped ^ sign)._converted(UINT64)


def _nonzeros(x: Any, keepdims: bool = False) -> Any:
    """Their count, in float64."""
    return x._converted(BOOL)._reduce_rows(Method.SUM, FLOAT32, keepdims)


def _norm(x: Any, keepdims: bool, ord: float, dtype: DType | None) -> Any:
    plan = plans.norm(x.dtype, float(ord), dtype)
    if ord == 0:
        return _nonzeros(x, keepdims)._labelled(plan.dtype)
    if ord == 2 and plan.compute is FLOAT32:
        return _each.sqrt(x._reduce_rows(Method.SQUARES, FLOAT32, keepdims))._labelled(plan.dtype)
    if ord == 2:
        values, scale = scaled_rows(x, keepdims)
        norm = _each.sqrt(values._reduce_rows(Method.SQUARES, FLOAT64, keepdims))
        return (norm / scale)._labelled(plan.dtype)
    magnitudes = abs(x._converted(plan.compute))
    if ord == 1:
        return magnitudes._reduce_rows(Method.SUM, plan.compute, keepdims)._labelled(plan.dtype)
    if x.shape[-1] == 0 and ord > 0:
        return _nonzeros(x, keepdims)._labelled(plan.dtype)
    method = Method.MAX if ord > 0 else Method.MIN
    dominant = magnitudes._reduce_rows(method, plan.compute, keepdims)
    if math.isinf(ord):
        return dominant._labelled(plan.dtype)
    # No term is above 1, so none overflows.
    terms = (magnitudes / _along_rows(dominant, keepdims)) ** ord
    norm = terms._reduce_rows(Method.SUM, FLOAT64, keepdims) ** (1 / ord) * dominant
    ordinary: Any = where((dominant != 0) & _each.isfinite(dominant), norm, dominant)
    return ordinary._labelled(plan.dtype)


def _softmax(x: Any, dtype: DType | None) -> Any:
    plan = plans.softmax(x.dtype, dtype)
    values = x._converted(plan.compute)
    terms = _each.exp(
        values - values._reduce_rows(Method.MAX, plan.compute, True)._converted(plan.compute)
    )
    factor = 1 / terms._reduce_rows(Method.SUM, plan.compute, True)
    return (terms * factor._converted(plan.compute))._labelled(plan.dtype)


_RECORDERS: dict[str, Callable[..., Any]] = {
    "all": lambda x, keepdims=False: _nonzeros(x, keepdims) == x.shape[-1],
    "any": lambda x, keepdims=False: _nonzeros(x, keepdims) > 0,
    "count_nonzero": lambda x, keepdims=False: _nonzeros(x, keepdims)._converted(INT64),
    "max": partial(_extreme, "max"),
    "mean": _mean,
    "min": partial(_extreme, "min"),
    "prod": partial(_total, "prod"),
    "softmax": _softmax,
    "std": partial(_variance, "std"),
    "sum": partial(_total, "sum"),
    "var": partial(_variance, "var"),
    "vector_norm": _norm,
}
