"""The arrays that a quantized tensor consists of, and the shape of each."""

from functools import lru_cache
from math import prod
from typing import Literal, NamedTuple

from tensorcore._dtypes.descriptor import DType

# How many values along one axis share an entry. Both words mean the whole axis, but "row" has no
# entry if the axis is empty, and "tensor" always has one.
Extent = int | Literal["row", "tensor"]


class Plane(NamedTuple):
    """One array of a quantized tensor.

    `role` is its argument to `QuantizedTensor`, its attribute, and its name in files and pickles.
    `dtype` is what quantizing writes. If `kinds` are given, any format of those may stand for it.

    `block` is the shape of the values that share an entry. It ends with the blocked axis, and its
    first extent repeats for any further axes: (1,) is an entry per value, (1, 32) one per 32 values
    of a row, and (1, 128, 128) one per tile. With (), the plane is a single 0-d number.

    `fixed` is the value of a 0-d plane that the scheme itself gives, and files therefore omit.

    `span` marks a plane with one axis, whatever the values have. With "axis" it has an entry for
    each index along the blocked axis. With "flat", `block` is (values, blocks): it has an entry for
    that many blocks, counted through the whole tensor with the blocked axis last.
    """

    role: str
    dtype: DType
    block: tuple[Extent, ...]
    kinds: tuple[str, ...] = ()
    fixed: float | None = None
    span: Literal["axis", "flat"] | None = None

    @property
    def follows_axes(self) -> bool:
        """Whether it has an axis for each axis of the values, and so is transposed with them."""
        return bool(self.block) and self.span is None

    def extents(self, ndim: int, axis: int) -> tuple[Extent, ...]:
        """`block` with an extent for each axis of a tensor whose blocks run along `axis`."""
        return _extents(self.block, ndim, axis)

    def shape(self, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
        """The plane's shape, for values of that shape."""
        if self.span == "axis":
            return (shape[axis],)
        if self.span == "flat":
            blocks = prod(_shape((1, self.block[0]), shape, axis))
            return (_entries(self.block[1], blocks),)
        return _shape(self.block, shape, axis)


def row_axis(ndim: int, axis: int) -> int:
    """The axis that a tile's rows lie along: the last but for the blocked one. -1 if none is."""
    return ndim - 2 if axis == ndim - 1 else ndim - 1


@lru_cache(256)
def _extents(block: tuple[Extent, ...], ndim: int, axis: int) -> tuple[Extent, ...]:
    padded = (block[:1] * ndim + block)[-ndim:]
    return (*padded[:axis], *padded[-1:], *padded[axis:-1])


@lru_cache(256)
def _shape(block: tuple[Extent, ...], shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return tuple(map(_entries, _extents(block, len(shape), axis), shape))


def _entries(extent: Extent, length: int) -> int:
    if isinstance(extent, str):
        return min(length, 1) if extent == "row" else 1
    return -(-length // extent)
