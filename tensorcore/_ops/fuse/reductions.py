"""Records a reduction over the last axis, with the formats that the plain function uses."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorcore._backend.plans.fuse import Method
from tensorcore._core.views import normalise_axes
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_complex, is_float
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.elementwise import functions
from tensorcore._ops.reduce import plans
from tensorcore._ops.reduce.plans import BOOL, FLOAT32, FLOAT64, INT64, UINT64

# Given stand-ins, these return stand-ins.
_exp: Any = functions.exp
_sqrt: Any = functions.sqrt

# The methods of `Tensor` that come here.
METHODS = {"sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all"}


def record(name: str, x: Any, options: dict[str, Any]) -> Any:
    recorder = _RECORDERS.get(name)
    if recorder is None:
        raise TypeError(f"{name} cannot be fused; return the values, and apply it to the result")
    axis, ndim = options.pop("axis", None), x.ndim
    if not ndim or (axis != -1 and normalise_axes(axis, ndim) != (ndim - 1,)):
        raise wrong_axis(name, axis, x)
    if options and options.get("dtype") is not None:
        options["dtype"] = as_dtype(options["dtype"])
    return recorder(x, **options)


def wrong_axis(name: str, axis: object, x: Any) -> TypeError:
    return TypeError(
        f"a fused function reduces only over the last axis, but {name} has axis={axis} for the "
        f"shape {x.shape}; pass axis=-1, or reduce the function's result"
    )


def _total(name: str, x: Any, dtype: DType | None = None, keepdims: bool = False) -> Any:
    plan = plans.total(name, x.dtype, dtype)
    if plan.result is FLOAT64:
        method, compute = Method.SUM if name == "sum" else Method.PRODUCT, plan.compute
    else:
        method, compute = Method.INTEGER_SUM if name == "sum" else Method.INTEGER_PRODUCT, INT64
        if plan.cast is not None:
            x = x.astype(plan.cast.with_lanes(x.dtype.lanes), overflow="native")
    total = x._reduce_rows(method, compute, keepdims)
    if dtype is not None and is_complex(dtype):
        return total.astype(dtype)
    return total._labelled(plan.dtype)


def _mean(x: Any, dtype: DType | None = None, keepdims: bool = False) -> Any:
    plan = plans.mean(x.dtype, dtype)
    return (x._reduce_rows(Method.SUM, plan.compute, keepdims) / x.shape[-1])._labelled(plan.dtype)


def _variance(
    name: str, x: Any, correction: float = 0, dtype: DType | None = None, keepdims: bool = False
) -> Any:
    plan, count = plans.variance(name, x.dtype, dtype), x.shape[-1]
    centre = x._reduce_rows(Method.WIDE_SUM, plan.compute, True) / count
    squares = x._reduce_rows(Method.SQUARES, plan.compute, keepdims, centre)
    variance = squares / (float(count - correction) if count > correction else math.nan)
    return (variance if name == "var" else _sqrt(variance))._labelled(plan.dtype)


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
    if ord == 2:
        return _sqrt(x._reduce_rows(Method.SQUARES, plan.compute, keepdims))._labelled(plan.dtype)
    magnitudes = abs(x._converted(plan.compute))
    if math.isinf(ord):
        norm = magnitudes._reduce_rows(
            Method.MAX if ord > 0 else Method.MIN, plan.compute, keepdims
        )
        norm = norm if x.shape[-1] or ord < 0 else _nonzeros(x, keepdims)
    elif ord == 1:
        norm = magnitudes._reduce_rows(Method.SUM, plan.compute, keepdims)
    else:
        norm = (magnitudes**ord)._reduce_rows(Method.SUM, FLOAT64, keepdims) ** (1 / ord)
    return norm._labelled(plan.dtype)


def _softmax(x: Any, dtype: DType | None) -> Any:
    plan = plans.softmax(x.dtype, dtype)
    values = x._converted(plan.compute)
    terms = _exp(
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
