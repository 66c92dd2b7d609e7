"""`log_softmax` and `logsumexp`. Over the last axis each is one fused pass."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorcore._backend.plans.fuse import Method
from tensorcore._backend.plans.reduce import ReductionPlan
from tensorcore._core.symbolic import Symbolic
from tensorcore._core.views import normalise_axes
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.cast.convert import cast_into
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.elementwise.chunks import chunk_values
from tensorcore._ops.elementwise.functions import exp, isfinite, log
from tensorcore._ops.exchange.importing import get_tensor_class, operand
from tensorcore._ops.fuse.calls import Fused
from tensorcore._ops.fuse.chunks import row_major_chunks
from tensorcore._ops.fuse.operands import format_of, real_operand
from tensorcore._ops.fuse.reductions import wrong_axis
from tensorcore._ops.reduce import functions as reductions, plans
from tensorcore._ops.reduce.plans import FLOAT64

if TYPE_CHECKING:
    from tensorcore import Tensor

Axes = int | Sequence[int] | None


def log_softmax(x: object, /, axis: Axes = -1, *, dtype: object = None) -> Tensor:
    """`log(softmax(x))`, without overflow or underflow, in the format that `mean` gives."""
    return _apply("log_softmax", x, axis, True, dtype)


def logsumexp(
    x: object, /, *, axis: Axes = None, dtype: object = None, keepdims: bool = False
) -> Tensor:
    """`log(sum(exp(x)))` along the axes, without overflow, in the format that `mean` gives.

    It is -inf where there are no values, or all are -inf.
    """
    return _apply("logsumexp", x, axis, keepdims, dtype)


def _apply(name: str, x: Any, axis: Axes, keepdims: bool, dtype: object) -> Tensor:
    x = real_operand(name, x)
    format, asked = format_of(x), None if dtype is None else as_dtype(dtype)
    if asked is not None:
        plans.fractional_result(name, format, asked)  # for an error that names this function
    plan, axes = plans.softmax(format, asked), normalise_axes(axis, x.ndim)
    if axes == (x.ndim - 1,) and (format.lanes == 1 or isinstance(x, Symbolic)):
        result: Tensor = _over_rows(x, name, plan, keepdims)
    elif isinstance(x, Symbolic):
        raise wrong_axis(name, axis, x)
    else:
        result = _over_axes(x, name, plan, axes)
        if not keepdims:
            result = result.reshape([n for at, n in enumerate(result.shape) if at not in axes])
    return result


def _shift(name: str, largest: Any) -> Any:
    """What is subtracted before `exp`. An infinity makes a softmax NaN, but not a sum."""
    return largest if name == "log_softmax" else where(isfinite(largest), largest, 0.0)


def _log_softmax(x: Any, shift: Any, total: Any, plan: ReductionPlan) -> Any:
    values = x._converted(plan.compute)
    logarithm: Any = log(total)
    return (values - shift - logarithm._converted(plan.compute))._labelled(plan.dtype)


def _logsumexp(shift: Any, total: Any, plan: ReductionPlan) -> Any:
    return (log(total) + shift)._labelled(plan.dtype)


def _terms(x: Any, shift: Any) -> Any:
    return exp(x._converted(shift.dtype.scalar) - shift)


@Fused
def _over_rows(x: Any, name: str, plan: ReductionPlan, keepdims: bool) -> Any:
    largest = x._reduce_rows(Method.MAX, plan.compute, keepdims)._converted(plan.compute)
    shift = _shift(name, largest)
    terms = _terms(x, shift if keepdims else shift[..., None])
    total = terms._reduce_rows(Method.SUM, plan.compute, keepdims)
    if name == "log_softmax":
        return _log_softmax(x, shift, total, plan)
    return _logsumexp(shift, total, plan)


def _over_axes(x: Any, name: str, plan: ReductionPlan, axes: tuple[int, ...]) -> Tensor:
    """Takes a chunk of the results at a time, and adds up their terms a chunk at a time."""
    kept = [1 if at in axes else length for at, length in enumerate(x.shape)]
    shape = x.shape if name == "log_softmax" else kept
    out = allocate_shaped(get_tensor_class(), plan.dtype, shape, x.device)
    most = max(chunk_values(x.device) // plan.dtype.lanes, 1)
    for index in row_major_chunks(kept, most // 4):
        key = (*(slice(None) if at in axes else part for at, part in enumerate(index)), ...)
        part = x[key]
        shift, total = _shift_and_total(part, name, plan, axes, most)
        if name == "log_softmax":
            _fused_log_softmax(part, shift, total, plan, out=out[key])
        else:
            _fused_logsumexp(shift, total, plan, out=out[key])
    return out


def _shift_and_total(
    x: Any, name: str, plan: ReductionPlan, axes: tuple[int, ...], most: int
) -> tuple[Any, Any]:
    kept = [1 if at in axes else length for at, length in enumerate(x.shape)]
    cls, lanes = get_tensor_class(), plan.dtype.lanes
    largest: Any = allocate_shaped(cls, plan.compute.with_lanes(lanes), kept, x.device, True)
    total: Any = allocate_shaped(cls, FLOAT64.with_lanes(lanes), kept, x.device, True)
    if math.prod(x.shape) == 0:
        return largest, total
    cast_into(largest, reductions.max(x, axis=axes, keepdims=True), "nearest_even", "native")
    shift = _shift(name, largest)
    for index in row_major_chunks(x.shape, most):
        key = (*(slice(None) if at in axes else part for at, part in enumerate(index)), ...)
        terms = _fused_terms(operand(x[(*index, ...)]), shift[key])
        sums = total[key]
        sums += reductions.sum(terms, axis=axes, keepdims=True)
    return shift, total


_fused_terms = Fused(_terms)
_fused_log_softmax, _fused_logsumexp = Fused(_log_softmax), Fused(_logsumexp)
