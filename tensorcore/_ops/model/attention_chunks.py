"""Attention a chunk at a time: for float64, and for quantized operands that no kernel reads.

The operands' axes are (..., heads, tokens, width).
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import inf
from typing import Any, NamedTuple

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.views import broadcast_view
from tensorcore._dtypes.limits import is_bool
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import cast_into, converted, reshape
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.elementwise.functions import exp, maximum
from tensorcore._ops.exchange.importing import assign, operand
from tensorcore._ops.indexing.advanced import positions
from tensorcore._ops.matmul.functions import matmul
from tensorcore._ops.reduce import functions as reductions

FLOAT32, FLOAT64 = dtype("float32"), dtype("float64")
ALL = slice(None)


class Partial(NamedTuple):
    """Each query's attention to some of the keys."""

    means: Any  # of the values
    peaks: Any  # the greatest score
    totals: Any  # of exp(score - peak)


def attend_in_chunks(
    out: Any, q: Any, k: Any, v: Any, mask: Any, scale: float, diagonal: int, has_kernel: bool
) -> None:
    """`Backend.attention`, where `k` and `v` may be quantized, and then are not yet broadcast."""
    backend = backend_of(out.device)
    k, v = (x if x.ndim == out.ndim else x[(None,) * (out.ndim - x.ndim)] for x in (k, v))
    *batch, heads, tokens, value_width = out.shape
    key_heads, length, width = k.shape[-3:]
    group, widest, most = heads // key_heads, max(width, value_width), backend.reduction_chunk
    key_step = min(max(most // widest, 1), length)
    per_token = group * (value_width if has_kernel else max(key_step, widest))
    token_step = min(max(most // per_token, 1), tokens)
    heads_at_once = most // max(key_step * widest, token_step * per_token)

    for *outer, shared in _boxes((*batch, key_heads), heads_at_once):
        own = (*outer, slice(shared.start * group, shared.stop * group))
        for first in range(0, tokens, token_step):
            rows = (*own, slice(first, first + token_step))
            target, queries, joined = out[rows], q[rows], None
            seen = min(min(first + token_step, tokens) + diagonal, length)
            for start in range(0, seen, key_step):
                keys = slice(start, min(start + key_step, seen))
                own_k, own_v = (_chunk(x, (*outer, shared, keys), target.shape) for x in (k, v))
                hidden = None if mask is None else mask[(*rows, keys)]
                arguments = (queries, own_k, own_v, hidden, scale, diagonal + first - start)
                if has_kernel and seen <= key_step:
                    backend.attention(target, None, *arguments)
                else:
                    part = _by_kernel(*arguments) if has_kernel else _by_matmul(*arguments)
                    joined = part if joined is None else _merged(joined, part)
            if joined is not None:
                cast_into(target, joined.means, "nearest_even", "native")
            elif seen <= 0:
                assign(target, 0)


def _boxes(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Slices that cover the shape, with up to `most` elements each, and at least one."""
    cuts = []
    for length in reversed(shape):
        step = min(max(most, 1), length)
        cuts.append([slice(start, min(start + step, length)) for start in range(0, length, step)])
        most //= length
    return product(*reversed(cuts))


def _chunk(x: Any, key: tuple[slice, ...], like: tuple[int, ...]) -> Array:
    """Some keys or values, dequantized, with the batch axes of the shape `like`."""
    key = tuple(ALL if length == 1 else part for part, length in zip(key, x.shape, strict=False))
    is_whole = all(part in (ALL, slice(0, n)) for part, n in zip(key, x.shape, strict=False))
    values = operand(x if is_whole else x[key])
    return broadcast_view(values, (*like[:-3], *values.shape[-3:]))


def _by_kernel(q: Any, k: Any, v: Any, mask: Any, scale: float, diagonal: int) -> Partial:
    means, statistics = (
        allocate_shaped(type(q), FLOAT32, (*q.shape[:-1], width), q.device)
        for width in (v.shape[-1], 2)
    )
    backend_of(q.device).attention(means, statistics, q, k, v, mask, scale, diagonal)
    statistics = converted(statistics, FLOAT64)
    return Partial(means, statistics[..., :1], statistics[..., 1:])


def _by_matmul(q: Any, k: Any, v: Any, mask: Any, scale: float, diagonal: int) -> Partial:
    def grouped_product(x: Any, y: Any) -> Any:
        rows = q.shape[-3] // k.shape[-3] * q.shape[-2]
        x = reshape(x, (*k.shape[:-2], rows, x.shape[-1]))
        return reshape(matmul(x, y, precision="float32"), (*q.shape[:-1], y.shape[-1]))

    q, k, v = (converted(x, FLOAT64) for x in (q, k, v))
    scores = grouped_product(q, k.mT) * scale
    if mask is not None and is_bool(mask.dtype):
        scores = where(mask, scores, -inf)
    elif mask is not None:
        mask = converted(mask, FLOAT64)
        scores = where(mask == -inf, mask, scores + mask)
    tokens, length = scores.shape[-2:]
    if diagonal < length - 1:
        last_seen = positions(q, diagonal, diagonal + tokens)[:, None]
        scores = where(positions(q, 0, length) <= last_seen, scores, -inf)
    peaks = reductions.max(scores, axis=-1, keepdims=True)
    weights = _weights(scores, peaks)
    totals = reductions.sum(weights, axis=-1, keepdims=True)
    return Partial(_divided(grouped_product(weights, v), totals), peaks, totals)


def _merged(a: Partial, b: Partial) -> Partial:
    peaks = maximum(a.peaks, b.peaks)
    first, second = (part.totals * _weights(part.peaks, peaks) for part in (a, b))
    totals = first + second
    return Partial(_divided(a.means * first + b.means * second, totals), peaks, totals)


def _weights(scores: Any, peaks: Any) -> Any:
    """Where every score is hidden, subtracting the peak of -inf would give NaN."""
    return exp(scores - where(peaks == -inf, 0, peaks))


def _divided(sums: Any, totals: Any) -> Any:
    return sums / where(totals == 0, 1, totals)
