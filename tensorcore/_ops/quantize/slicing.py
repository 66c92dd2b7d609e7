"""Basic indexing that cuts through a scheme's groups, and so cannot give a view."""

from typing import Any

from tensorcore._core.encoded import Encoded
from tensorcore._ops.indexing.advanced import positions
from tensorcore._ops.quantize import manipulation
from tensorcore._ops.quantize.planes import ALL, sliced_planes, split_key
from tensorcore._ops.quantize.regrouping import with_float_scales
from tensorcore._quant.planes import row_axis


def sliced_copy(q: Any, key: tuple[Any, ...]) -> Any:
    """`q[key]`: quantized if the key keeps whole blocks, else float32. It has no ellipsis."""
    before, entry, after = split_key(key, q.ndim, q.axis)
    rows = (*before, ALL, *after)
    if sliced_planes(q, q.codes, rows) is None:
        return _gathered_rows(q, key)
    q, axis = q[rows], sum(other is None or isinstance(other, slice) for other in before)
    lead, length = (ALL,) * axis, q.shape[axis]
    wanted = range(length)[entry if isinstance(entry, slice) else _slice_at(entry, length)]
    block, super_block = q.scheme.block_columns, q.scheme.super_block
    if super_block and not q.scheme.permuted and wanted.step == 1:
        first = 0 if q.scheme.flat_scales else wanted.start - wanted.start % super_block
        cover = q if q.scheme.flat_scales else q[(*lead, slice(first, wanted.stop))]
        cover = with_float_scales(cover)
        part = cover[(*lead, slice(wanted.start - first, max(wanted.stop - first, 0)))]
        if isinstance(entry, slice) and wanted.start % block == 0:
            return manipulation.copy(part)
    else:
        part = taken(q, wanted, axis)
    values = part.dequantize() if isinstance(part, Encoded) else part
    return values if isinstance(entry, slice) else values[(*lead, 0)]


def _slice_at(index: Any, length: int) -> slice:
    start = range(length)[index]
    return slice(start, start + 1)


def taken(q: Any, wanted: range, axis: int) -> Any:
    """The slices at a range of indices, quantized whatever it cuts through."""
    low, high = sorted((wanted[0], wanted[-1])) if wanted else (0, -1)
    return manipulation.take(q, positions(q.codes, low, high + 1)[:: wanted.step], axis)


def _gathered_rows(q: Any, key: tuple[Any, ...]) -> Any:
    """Gathers along an axis on which the key cuts through tiles or flat scales."""
    places = [at for at, entry in enumerate(key) if entry is not None]
    spans = [
        key[at] if isinstance(key[at], slice) else _slice_at(key[at], length)
        for at, length in zip(places, q.shape, strict=True)
    ]
    if q.scheme.flat_scales:
        others = [other for other in range(q.ndim) if other != q.axis]
        axis = min(others, key=lambda a: len(range(q.shape[a])[spans[a]]) / max(q.shape[a], 1))
        done = [axis]
    else:
        axis, done = row_axis(q.ndim, q.axis), [a for a in range(q.ndim) if a != q.axis]
        q = q[tuple(ALL if a in (axis, q.axis) else spans[a] for a in range(q.ndim))]
    rest = list(key)
    for at in map(places.__getitem__, done):
        rest[at] = ALL if isinstance(key[at], slice) else 0
    return taken(q, range(q.shape[axis])[spans[axis]], axis)[tuple(rest)]
