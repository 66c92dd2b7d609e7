"""A quantized tensor as the layers below `QuantizedTensor` see it: a scheme and its planes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import nan
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._quant.planes import row_axis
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

    The super-scale and super-offset of index i are at i // `super_block`. Along `row_axis`, index r
    has the scales at r // `block_rows`. `codebook` has an entry for every code: NaN for those that
    the scheme's lacks. Index j of the planes holds the values' index `permutation[j]`.
    """

    codes: Array
    scales: Array | None = None
    zero_points: Array | None = None
    tensor_scale: Array | None = None
    fixed_scale: float = 1.0
    axis: int = 0
    block: int = WHOLE_AXIS
    super_scales: Array | None = None
    offsets: Array | None = None
    super_offsets: Array | None = None
    permutation: Array | None = None
    codebook: tuple[float, ...] | None = None
    super_block: int = WHOLE_AXIS
    block_rows: int = 1

    @property
    def row_axis(self) -> int:
        return row_axis(self.codes.ndim, self.axis)

    def map(self, function: Callable[[Array], Array]) -> BlockView:
        """The view with `function` applied to each plane that has the values' axes."""
        fields: list[Any] = [
            function(field) if name in _MAPPED and isinstance(field, Array) else field
            for name, field in zip(self._fields, self, strict=True)
        ]
        return BlockView(*fields)


_MAPPED = {"codes", "scales", "zero_points", "super_scales", "offsets", "super_offsets"}


def block_view(x: Array | Encoded) -> BlockView:
    """A plain array is viewed as codes with no scales."""
    return BlockView(x) if isinstance(x, Array) else x._block_view or x._new_block_view()


def planes_of(x: Array | Encoded) -> list[Array]:
    """The arrays that hold the values of a plain or a quantized tensor."""
    return [x] if isinstance(x, Array) else [*x._planes.values()]


class Encoded:
    """The base of `QuantizedTensor`. Assignment changes the planes' values, and nothing else."""

    __slots__ = ("__weakref__", "_axis", "_block_view", "_is_cut", "_planes", "_scheme")
    _axis: int
    _block_view: BlockView | None
    _is_cut: bool  # a slice through blocks, which it shares with other values or has copied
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
        return sum(self._planes[p.role].nbytes for p in self._scheme.stored_planes)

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

    def _view(self, planes: Mapping[str, Any], axis: int, scheme: Scheme | None = None) -> Self:
        """Skips the constructor's checks, for planes that are known to fit."""
        view = object.__new__(type(self))
        view._scheme, view._planes, view._axis = scheme or self._scheme, dict(planes), axis
        view._block_view, view._is_cut = None, False
        return view

    def _new_block_view(self) -> BlockView:
        scheme, axis = self._scheme, self._axis
        stored: dict[str, Any] = {p.role: self._planes[p.role] for p in scheme.stored_planes}
        length, table = self.shape[axis], scheme.codebook

        def extent(block: object) -> int:
            return block if isinstance(block, int) and block < length else WHOLE_AXIS

        self._block_view = BlockView(
            **stored,
            fixed_scale=float(scheme.tensor_scale or 1),
            axis=axis,
            block=extent(scheme.block_columns),
            codebook=table and table + (nan,) * ((1 << scheme.element.bits) - len(table)),
            super_block=extent(scheme.super_block),
            block_rows=min(scheme.block_rows, WHOLE_AXIS) if self.ndim > 1 else 1,
        )
        return self._block_view

    def dequantize(self, dtype: object = "float32") -> Tensor:
        raise NotImplementedError

    def _dequantize_into(self, tile: Array, corner: Sequence[int]) -> None:
        """Fills a float array of any strides with the values from the index `corner` on."""
        raise NotImplementedError
