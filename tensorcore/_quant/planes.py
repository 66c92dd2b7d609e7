"""The arrays that a quantized tensor consists of, and the shape of each."""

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
    """

    role: str
    dtype: DType
    block: tuple[Extent, ...]
    kinds: tuple[str, ...] = ()
    fixed: float | None = None

    def extents(self, ndim: int, axis: int) -> tuple[Extent, ...]:
        """`block` with an extent for each axis of a tensor whose blocks run along `axis`."""
        if not self.block:
            return ()
        *others, last = (self.block[:1] * ndim + self.block)[-ndim:]
        return (*others[:axis], last, *others[axis:])

    def shape(self, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
        """The plane's shape, for values of that shape."""
        return tuple(map(_entries, self.extents(len(shape), axis), shape))


def _entries(extent: Extent, length: int) -> int:
    if isinstance(extent, str):
        return min(length, 1) if extent == "row" else 1
    return -(-length // extent)
