"""Arrays as kernels see them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorcore._core.array import Array, placement


class View(NamedTuple):
    """Real scalars along one axis or more. The offset and the strides count bits."""

    address: int
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    block: Any  # None if there is no memory behind it
    source: Array | None = None  # the one value on the host that it carries

    def merged(self) -> "View":
        """The same elements in the same row-major order, on as few axes as can be."""
        sizes: list[int] = []
        strides: list[int] = []
        for size, stride in zip(self.sizes, self.strides, strict=True):
            if size == 1:
                continue
            if sizes and strides[-1] == size * stride:
                sizes[-1] *= size
                strides[-1] = stride
            else:
                sizes.append(size)
                strides.append(stride)
        return self.with_axes(sizes or [1], strides or [0])

    def with_axes(self, sizes: Sequence[int], strides: Sequence[int]) -> "View":
        return View(self.address, self.offset, tuple(sizes), tuple(strides), *self[4:])

    def permuted(self, order: Sequence[int]) -> "View":
        return self.with_axes([self.sizes[i] for i in order], [self.strides[i] for i in order])

    def is_aligned_row(self, bits: int) -> bool:
        """Whether this is one contiguous row, aligned to 16 bytes."""
        return self.strides == (bits,) and (8 * self.address + self.offset) % 128 == 0


def view_of(array: Array, shape: Sequence[int] | None = None) -> View:
    """An array's own axes; or those of a shape that it broadcasts to."""
    address, offset, strides, block = placement(array)
    sizes = array.shape
    if shape is not None and sizes != shape:
        own = [0 if size == 1 else stride for size, stride in zip(sizes, strides, strict=True)]
        sizes, strides = tuple(shape), (0,) * (len(shape) - len(sizes)) + tuple(own)
    return View(address, offset, sizes or (1,), strides or (0,), block)


def by_value(code: int, source: Array | None = None) -> View:
    """A view of one code, which travels in the launch itself."""
    return View(0, code - (code >> 63 << 64), (1,), (0,), None, source)
