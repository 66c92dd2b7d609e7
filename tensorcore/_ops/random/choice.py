"""Samples of the integers below n, with or without weights and replacement."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any

from tensorcore._core.counters import Counters
from tensorcore._core.device import Device
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_complex
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import cast_into, converted, reshape
from tensorcore._ops.devices import allocate_shaped, check_same_device
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.elementwise.functions import log
from tensorcore._ops.exchange.importing import get_tensor_class, wide_values
from tensorcore._ops.random import sampling
from tensorcore._ops.reduce import functions as reductions
from tensorcore._ops.sort.searching import searchsorted
from tensorcore._ops.sort.sorting import topk

if TYPE_CHECKING:
    from tensorcore import Tensor

FLOAT64, INT64 = dtype("float64"), dtype("int64")


def choose(
    counters: Counters,
    n: int,
    size: sampling.Size,
    replace: bool,
    p: object,
    format: DType,
    device: Device,
) -> Tensor:
    cls = get_tensor_class()
    if format.lanes != 1:
        raise TypeError(f"choice gives one lane, not {format}")
    sampling.require_integers_below(n, format)
    out = allocate_shaped(cls, format, () if size is None else size, device)
    count = out.size
    if n < 0 or (count and not n) or (count > n and not replace):
        raise ValueError(f"cannot choose {count} of {n}{'' if replace else ' without replacement'}")
    weights = None if p is None else _weights(p, n, 1 if replace else count, out)
    if count == 0:
        return out
    if weights is None and replace:
        chosen = sampling.integers(cls, counters, 0, n, False, count, INT64, device)
    elif weights is None:
        chosen = sampling.permutation(cls, counters, n, INT64, device)[:count]
    elif replace:
        bounds, unit = reductions.cumulative_sum(weights), {"low": 0.0, "high": 1.0}
        points = sampling.sample(cls, counters, "uniform", unit, count, FLOAT64, device)
        chosen = searchsorted(bounds / bounds[-1], points, side="right")
    else:
        # The Gumbel top-k trick, which gives the order of drawing one at a time.
        waits = sampling.sample(cls, counters, "exponential", {"scale": 1.0}, n, FLOAT64, device)
        chosen = topk(where(weights > 0, log(weights) - log(waits), -inf), count).indices
    return cast_into(out, reshape(chosen, out.shape), "nearest_even", "native")


def _weights(p: object, n: int, needed: int, like: Tensor) -> Any:
    """In float64, with the greatest 1, so that their sum cannot overflow."""
    given = wide_values(type(like), p, FLOAT64, like.device)
    check_same_device(like, given)
    if is_complex(given.dtype) or given.dtype.lanes != 1:
        raise TypeError(f"the weights p are real, with one lane, not {given.dtype}")
    if given.shape != (n,):
        raise ValueError(f"p needs a weight for each of {n} choices, not the shape {given.shape}")
    weights = converted(given, FLOAT64)
    if not reductions.all((weights >= 0) & (weights < inf)):
        raise ValueError("the weights p must be finite, and not negative")
    if (positive := int(reductions.count_nonzero(weights))) < min(needed, like.size):
        raise ValueError(f"cannot choose {like.size}, since {positive} of the weights p are over 0")
    return weights / reductions.max(weights) if n else weights
