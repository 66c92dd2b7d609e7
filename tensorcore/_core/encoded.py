"""A quantized tensor as the layers below `QuantizedTensor` see it: a scheme and its planes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._quant.schemes import Scheme

if TYPE_CHECKING:
    from tensorcore import Tensor

# A block length that no axis reaches, so that index // WHOLE_AXIS is always 0.
WHOLE_AXIS = 1 << 62


class BlockView(NamedTuple):
    """What the kernels of dequantize, matmul and search read. `Scheme` gives the formula.

    Index i along `axis` is in block i // `block`. A plane of length 1 along another axis is
    broadcast. The tensor scale is the 0-d `tensor_scale` if it came from the data, and otherwise
    `fixed_scale`, which the host knows without waiting for a GPU.
    """

    codes: Array
    scales: Array | None = None
    zero_points: Array | None = None
    tensor_scale: Array | None = None
    fixed_scale: float = 1.0
    axis: int = 0
    block: int = WHOLE_AXIS


def block_view(x: Array | Encoded) -> BlockView:
    """A plain array is viewed as codes with no scales."""
    return BlockView(x) if isinstance(x, Array) else x._block_view or x._new_block_view()


def planes_of(x: Array | Encoded) -> list[Array]:
    """The arrays that hold the values of a plain or a quantized tensor."""
    return [x] if isinstance(x, Array) else [*x._planes.values()]


class Encoded:
    """The base of `QuantizedTensor`. Nothing in it changes after construction."""

    __slots__ = ("__weakref__", "_axis", "_block_view", "_planes", "_scheme")
    _axis: int
    _block_view: BlockView | None
    _planes: dict[str, Tensor]
    _scheme: Scheme

    @property
    def scheme(self) -> Scheme:
        """The block-scaled format."""
        return self._scheme

    @property
    def axis(self) -> int:
        """The axis that blocks run along, counted from 0."""
        return self._axis

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values."""
        return tuple(self._planes["codes"].shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return int(self._planes["codes"].ndim)

    @property
    def size(self) -> int:
        """The number of values."""
        return int(self._planes["codes"].size)

    @property
    def device(self) -> Device:
        """Where the planes are."""
        device: Device = self._planes["codes"].device
        return device

    @property
    def nbytes(self) -> int:
        """The packed size of all planes. A tensor scale that the scheme fixes takes no room."""
        return sum(self._planes[p.role].nbytes for p in self._scheme.planes if p.fixed is None)

    def __len__(self) -> int:
        return self.shape[0]

    def planes(self) -> dict[str, Tensor]:
        """The tensors that hold the values, by role, in the order of `scheme.planes`."""
        return dict(self._planes)

    def map_planes(self, function: Callable[[Tensor], object]) -> Self:
        """A tensor of the same scheme whose planes are `function` of these, 0-d ones included."""
        return self._with_planes({role: function(part) for role, part in self._planes.items()})

    def _with_planes(
        self, planes: Mapping[str, object], scheme: Scheme | None = None, axis: int | None = None
    ) -> Self:
        """Another tensor of this class, checked by its constructor."""
        construct: Callable[..., Self] = type(self)
        axis = self._axis if axis is None else axis
        return construct(**planes, scheme=scheme or self._scheme, axis=axis)

    def _new_block_view(self) -> BlockView:
        scheme, axis = self._scheme, self._axis
        stored = {p.role: self._planes[p.role] for p in scheme.planes if p.fixed is None}
        block = scheme.block
        self._block_view = BlockView(
            **stored,
            fixed_scale=float(scheme.tensor_scale or 1),
            axis=axis,
            block=block if isinstance(block, int) and block < self.shape[axis] else WHOLE_AXIS,
        )
        return self._block_view

    def dequantize(self, dtype: object = "float32") -> Tensor:
        raise NotImplementedError

    def _dequantize_into(self, tile: Array, corner: Sequence[int]) -> None:
        """On a GPU: fills a float array of any strides with the values from an index on."""
        raise NotImplementedError
