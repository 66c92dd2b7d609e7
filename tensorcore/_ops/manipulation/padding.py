"""A tensor with a border."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy

from tensorcore._core.views import subview
from tensorcore._dtypes.limits import finfo, is_float
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import cast_into, copied
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.importing import assign, operand
from tensorcore._ops.indexing.advanced import beside
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.manipulation.shapes import along

if TYPE_CHECKING:
    from tensorcore import Tensor

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _pairs(given: object, name: str, ndim: int) -> Any:
    """What goes before and after each axis, as Python numbers."""
    try:
        return numpy.broadcast_to(numpy.asarray(given, object), (ndim, 2)).tolist()
    except ValueError:
        raise ValueError(
            f"{name} is one value, a pair, or a pair for each of {ndim} axes, not {given!r:.80}"
        ) from None


def pad(
    x: object, /, pad_width: object, mode: str = "constant", *, constant_values: object = 0
) -> Tensor:
    """A copy with more elements before and after each axis, as in NumPy.

    `pad_width` and `constant_values` are one number, a pair (before, after), or a pair for each
    axis. `mode` is "constant", "edge", "reflect", "symmetric" or "wrap".
    """
    x = operand(x)
    if mode not in MODES:
        raise ValueError(f"the mode of pad is one of {', '.join(MODES)}, not {mode!r}")
    widths = _pairs(pad_width, "pad_width", x.ndim)
    if not all(isinstance(n, int | numpy.integer) for pair in widths for n in pair):
        raise TypeError(f"pad_width holds integers, not {pad_width!r:.80}")
    if any(n < 0 for pair in widths for n in pair):
        raise ValueError(f"pad_width cannot be negative, but is {pad_width!r:.80}")
    if mode == "constant":
        return _with_constants(x, widths, _pairs(constant_values, "constant_values", x.ndim))
    out = x
    for axis, (length, pair) in enumerate(zip(x.shape, widths, strict=True)):
        if any(pair):
            if length == 0:
                raise ValueError(f"axis {axis} is empty, so only a constant can pad it")
            sources = numpy.pad(numpy.arange(length), pair, mode)  # type: ignore[call-overload]
            out = gather(out, axis, (beside(x, sources),), (None,))
    return copied(x) if out is x else out


def _with_constants(x: Tensor, widths: list[list[int]], constants: list[list[Any]]) -> Tensor:
    format = x.dtype
    if is_float(format) and finfo(format).min > 0 and any(0 in pair for pair in constants):
        format = dtype("float32").with_lanes(format.lanes)  # its own has no zero
    inner = [slice(pair[0], pair[0] + n) for n, pair in zip(x.shape, widths, strict=True)]
    shape = [part.stop + pair[1] for part, pair in zip(inner, widths, strict=True)]
    out = allocate_shaped(type(x), format, shape, x.device)
    cast_into(subview(out, tuple(inner)), x, "nearest_even", "native")
    for axis, (part, (before, after)) in enumerate(zip(inner, constants, strict=True)):
        assign(along(out, axis, slice(part.start)), before)
        assign(along(out, axis, slice(part.stop, None)), after)
    return out
