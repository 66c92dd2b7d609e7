"""Codes and scales that are stored as this library keeps them, and so need no copy."""

from math import prod
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.views import reinterpreted
from tensorcore._dtypes.descriptor import DType
from tensorcore._io.file_errors import quoted
from tensorcore._io.weights.layers import Entry, Shape, Weight, scales_shape
from tensorcore._ops.cast.convert import reshape
from tensorcore._quant.schemes import Scheme


def unpacked_shape(packed: Entry, element: DType) -> Shape:
    """The shape of the codes that fill the entry's rows."""
    count, rest = divmod(packed.shape[-1] * packed.dtype.bits, element.bits)
    if rest:
        raise ValueError(
            f"the rows of {quoted(packed.name)} hold no whole number of {element.bits}-bit codes"
        )
    return (*packed.shape[:-1], count)


def require_per_block(entry: Entry, scheme: Scheme, shape: Shape, source: str) -> Shape:
    """Returns the plane's full shape. Files leave out the axes that a row or a tensor reduces."""
    full = scales_shape(scheme, shape)
    short = [(), (1,)] if prod(full) == 1 else []
    entry.require(full, *short, *([full[:-1]] if scheme.block == "row" else []), source=source)
    return full


def read_as(entry: Entry, format: DType, shape: Shape) -> Array:
    return reshape(reinterpreted(entry.read(), format), shape)


def viewed(
    name: str, packed: Entry, scales: Entry, scheme: Scheme, source: str, **others: Any
) -> Weight:
    """`others` has a function that reads each further plane."""
    shape = unpacked_shape(packed, scheme.element)
    per_block = require_per_block(scales, scheme, shape, source)

    def planes() -> dict[str, Any]:
        return {
            "codes": reinterpreted(packed.read(), scheme.element),
            "scales": read_as(scales, scheme.scale_format, per_block),
            **{role: read() for role, read in others.items()},
        }

    return Weight(name, scheme, shape, planes)
