"""A tensor's formats and shapes without its values: what a file's header says of it."""

from math import prod
from typing import Any, NamedTuple

from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import permuted
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype
from tensorcore._io.file_errors import quoted
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.quantize.layout import restored
from tensorcore._ops.quantize.quantized import QuantizedTensor
from tensorcore._quant.schemes import Scheme

MAX_DIMS = 32


class Layout(NamedTuple):
    """A packed tensor, less its values."""

    dtype: DType
    shape: tuple[int, ...]

    @property
    def bits(self) -> int:
        return prod(self.shape) * self.dtype.bits * self.dtype.lanes

    @property
    def nbytes(self) -> int:
        return (self.bits + 7) // 8


# A 0-d plane is stored as float64, so that a header can be written before its value is known.
NUMBER = Layout(dtype("float64"), ())


class QuantizedLayout(NamedTuple):
    """A quantized tensor, less its values. In each plane, `axis` has been moved to the end."""

    scheme: Scheme
    axis: int
    planes: dict[str, Layout]

    @property
    def shape(self) -> tuple[int, ...]:
        *others, length = self.planes["codes"].shape
        return (*others[: self.axis], length, *others[self.axis :])

    @property
    def nbytes(self) -> int:
        """As `QuantizedTensor.nbytes` counts, with each 0-d plane in its usual format."""
        planes = self.scheme.stored_planes
        return sum(self.planes[p.role].nbytes if p.block else p.dtype.bits // 8 for p in planes)

    def assemble(self, arrays: dict[str, Array]) -> QuantizedTensor:
        """The inverse of `stored_planes`."""
        planes: dict[str, Any] = {}
        order = _blocks_last(len(self.shape), self.axis)
        for plane in self.scheme.stored_planes:
            array = arrays[plane.role]
            if plane.follows_axes and array.ndim != len(order):
                raise ValueError(f"its codes and {plane.role} differ in their number of axes")
            if not plane.block:
                array = to_scalar(array)
            planes[plane.role] = restored(array, order) if plane.follows_axes else array
        return QuantizedTensor(**planes, scheme=self.scheme, axis=self.axis)


AnyLayout = Layout | QuantizedLayout


def quantized_layout(scheme: Scheme, shape: tuple[int, ...], axis: int) -> QuantizedLayout:
    """The layout of `tc.quantize`'s result."""
    moved = tuple(shape[at] for at in _blocks_last(len(shape), axis))
    planes = {
        p.role: Layout(p.dtype, p.shape(moved, len(shape) - 1)) if p.block else NUMBER
        for p in scheme.stored_planes
    }
    return QuantizedLayout(scheme, axis, planes)


def layout_of(value: Array | Encoded) -> AnyLayout:
    if isinstance(value, Array):
        return Layout(value.dtype, value.shape)
    planes = stored_planes(value).items()
    layouts = {role: Layout(p.dtype, p.shape) if p.ndim else NUMBER for role, p in planes}
    return QuantizedLayout(value.scheme, value.axis, layouts)


def stored_planes(q: Encoded) -> dict[str, Array]:
    """The planes that a file holds, with the blocked axis last."""
    planes, order = q.planes(), _blocks_last(q.ndim, q.axis)
    return {
        p.role: permuted(planes[p.role], order) if p.follows_axes else planes[p.role]
        for p in q.scheme.stored_planes
    }


def _blocks_last(ndim: int, axis: int) -> list[int]:
    return [*range(axis), *range(axis + 1, ndim), axis]


def checked_shape(sizes: list[Any] | tuple[Any, ...]) -> tuple[int, ...]:
    if len(sizes) > MAX_DIMS:
        raise ValueError(f"the shape has {len(sizes)} dimensions; the limit is {MAX_DIMS}")
    if not all(type(size) is int and 0 <= size < 2**63 for size in sizes):
        raise ValueError(f"the shape {quoted(sizes)} is not valid")
    return tuple(sizes)
