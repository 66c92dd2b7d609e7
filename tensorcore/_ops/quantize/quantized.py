"""The quantized tensor: its checks, its views and its operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Self, cast

import numpy

from tensorcore._core.array import Array
from tensorcore._core.device import Device, device as as_device
from tensorcore._core.encoded import BlockView, Encoded
from tensorcore._core.views import is_basic_index, normalise_axis, permuted, subview
from tensorcore._dtypes import registry
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import is_integer
from tensorcore._ops.cast import transfers
from tensorcore._ops.elementwise import functions
from tensorcore._ops.elementwise.apply import is_operand
from tensorcore._ops.exchange import ufuncs
from tensorcore._ops.quantize.layout import restored, working_order
from tensorcore._ops.quantize.planes import (
    ALL,
    checked_planes,
    cuts_blocks,
    row_views,
    sliced_planes,
    split_key,
)
from tensorcore._quant import schemes
from tensorcore._quant.planes import row_axis
from tensorcore._quant.schemes import Scheme

if TYPE_CHECKING:
    from tensorcore import Tensor


@cache
def _matmul() -> Callable[[object, object], Tensor]:
    """An import statement in each call would add a third to a small product's time."""
    from tensorcore._ops.matmul.functions import matmul

    return matmul


@cache
def _assign_blocks() -> Callable[[Any, Any, object], None]:
    from tensorcore._ops.quantize.assignment import assign_blocks

    return assign_blocks


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Tensor]:
    def method(self: Encoded, *others: object) -> Any:
        if not all(map(is_operand, others)):
            return NotImplemented
        return function(*others, self) if reflected else function(self, *others)

    return method


class QuantizedTensor(Encoded):
    """Codes and the scales of their blocks. `tc.quantize` makes one; this wraps, with no copy.

    `Scheme` says how the planes give the values. Each plane may have any strides.

    - `codes`: a tensor of `scheme.element`, with the shape of the values.
    - `axis`: the axis that blocks run along, counted from 0. Code `i` there is in block
      `i // scheme.block`, and the last block may be short.
    - `scales`: a tensor of `scheme.scale_format`, with the shape of the codes but for one entry per
      block. A "row" is one block unless it is empty. Every length is 1 for "tensor".
    - `zero_points`: None, or a tensor of any integer or float format with the shape of the scales.
    - `tensor_scale`: None, or a 0-d float tensor; there too where the scheme fixes its value.
    - `offsets`: None, or a tensor with the format and the shape of the scales.
    - `super_scales`, `super_offsets`: None, or tensors with one entry per super-block along `axis`.
      With `scheme.flat_scales`, `super_scales` is 1-D, and `scale_offset` is a 0-d float32 tensor.
    - `permutation`: None, or a 1-D int32 tensor. Index `j` of the planes along `axis` holds the
      values' index `permutation[j]`.
    """

    __slots__ = ()

    def __init__(
        self,
        codes: object,
        scales: object,
        scheme: str | Scheme,
        axis: int = -1,
        zero_points: object = None,
        tensor_scale: object = None,
        *,
        super_scales: object = None,
        offsets: object = None,
        super_offsets: object = None,
        permutation: object = None,
        scale_offset: object = None,
    ) -> None:
        self._scheme, self._block_view, self._is_cut = schemes.scheme(scheme), None, False
        given = {
            "codes": codes,
            "scales": scales,
            "zero_points": zero_points,
            "tensor_scale": tensor_scale,
            "super_scales": super_scales,
            "offsets": offsets,
            "super_offsets": super_offsets,
            "permutation": permutation,
            "scale_offset": scale_offset,
        }
        self._axis, self._planes = checked_planes(self._scheme, axis, given)

    @property
    def codes(self) -> Tensor:
        """The elements, packed, in the shape of the values."""
        return self._planes["codes"]

    @property
    def scales(self) -> Tensor:
        """One scale per block."""
        return self._planes["scales"]

    @property
    def zero_points(self) -> Tensor | None:
        """The code that stands for zero in each block, or None."""
        return self._planes.get("zero_points")

    @property
    def tensor_scale(self) -> Tensor | None:
        """The scale that all blocks share, as a 0-d tensor, or None."""
        return self._planes.get("tensor_scale")

    @property
    def super_scales(self) -> Tensor | None:
        """The scales of the quantized scales, or None."""
        return self._planes.get("super_scales")

    @property
    def offsets(self) -> Tensor | None:
        """The number that each block adds to its values, or None."""
        return self._planes.get("offsets")

    @property
    def super_offsets(self) -> Tensor | None:
        """The scales of the quantized offsets, or None."""
        return self._planes.get("super_offsets")

    @property
    def permutation(self) -> Tensor | None:
        """The values' index that each stored index along `axis` holds, or None."""
        return self._planes.get("permutation")

    @property
    def scale_offset(self) -> Tensor | None:
        """The 0-d number that `scheme.flat_scales` adds to every scale, or None."""
        return self._planes.get("scale_offset")

    @in_default_float_mode
    def dequantize(self, dtype: object = "float32") -> Tensor:
        """The values in a float format, rounded to nearest even whatever the policy."""
        from tensorcore._ops.quantize.decode import dequantize

        values: Tensor = dequantize(self, registry.dtype(dtype))
        return values

    def _new_block_view(self) -> BlockView:
        if not self._scheme.flat_scales:
            return super()._new_block_view()
        from tensorcore._ops.quantize.regrouping import with_float_scales

        # Kernels get float32 scales, which are not kept, since they are larger than the planes'.
        return with_float_scales(self)._new_block_view()

    def _dequantize_into(self, tile: Array, corner: Sequence[int]) -> None:
        from tensorcore._ops.quantize.decode import dequantize_into

        dequantize_into(self, tile, corner)

    def to_device(self, device: Device | str, /, *, stream: object = None) -> Self:
        """The same codes and scales on that device; itself if they are there.

        A copy to or from a GPU runs on `stream`, by default the current one.
        """
        place = as_device(device)
        order = working_order(self.codes, self._scheme, self._axis)

        planes: dict[str, Array] = dict(self._planes)
        for plane in self._scheme.planes:
            part = planes[plane.role]
            axes = order if plane.follows_axes else list(range(part.ndim))
            there = transfers.to_device(permuted(part, axes), place, stream)
            planes[plane.role] = restored(there, axes)
        return self if place is self.device else self._view(planes, self._axis)

    def copy(self) -> Self:
        """The same values in new, writable planes."""
        from tensorcore._ops.quantize import manipulation

        return manipulation.copy(self)

    def take(self, indices: object, /, axis: int = 0) -> Self:
        """The slices at `indices`, whose shape replaces `axis`, still quantized and exact.

        Along the blocked axis, `indices` is 1-D and each value gets a scale of its own.
        """
        from tensorcore._ops.indexing.advanced import integer_array
        from tensorcore._ops.quantize import manipulation

        given = integer_array(self.codes, indices, "indices")
        return manipulation.take_shaped(self, given, normalise_axis(axis, self.ndim))

    @classmethod
    def concat(cls, parts: Iterable[Self], /, axis: int = 0) -> Self:
        """Quantized tensors joined along an axis, still quantized and exact.

        If a joint lies inside a block or the tensor scales differ, the result has more scales.
        """
        from tensorcore._ops.quantize import manipulation

        if isinstance(parts, Encoded | Array) or not isinstance(parts, Iterable):
            raise TypeError(f"concat takes a sequence of tensors, not {type(parts).__name__}")
        tensors = list(parts)
        if not tensors:
            raise ValueError("concat needs at least one tensor")
        for part in tensors:
            if not isinstance(part, Encoded):
                raise TypeError(f"each part must be quantized, not a {type(part).__name__}")
        return manipulation.concat(tensors, axis)

    @property
    def T(self) -> Self:
        """A view with the axes reversed."""
        return self._permuted(range(self.ndim - 1, -1, -1))

    @property
    def mT(self) -> Self:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"mT needs two axes or more, but the shape is {self.shape}")
        return self._permuted((*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    def _permuted(self, order: Sequence[int]) -> Self:
        scheme, axis = self._scheme, order.index(self._axis)
        if not scheme.is_simple and self.ndim > 2:
            others = [other for other in order if other != self._axis]
            moves_rows = scheme.block_rows > 1 and others[-1] != row_axis(self.ndim, self._axis)
            if moves_rows or (scheme.flat_scales and others != sorted(others)):
                from tensorcore._ops.quantize.regrouping import with_float_scales, without_tiles

                copy = without_tiles(with_float_scales(self)).copy()
                copy._is_cut = True
                return copy._permuted(order)
        planes: dict[str, Array] = dict(self._planes)
        for plane in scheme.planes:
            if plane.follows_axes:
                planes[plane.role] = permuted(planes[plane.role], order)
        view = self._view(planes, axis)
        view._is_cut = self._is_cut
        return view

    def __getitem__(self, key: Any) -> Any:
        """Quantized if the key keeps the blocks aligned; else the values, as float32."""
        if rows := row_views(self, key):
            view = self._view(*rows)
            view._is_cut = self._is_cut
            return view
        if not is_basic_index(key):
            return self._gathered(key)
        codes = subview(self._planes["codes"], key)
        before, entry, after = split_key(key, self.ndim, self._axis)
        axis = len([other for other in before if other is None or isinstance(other, slice)])
        full_key = (*before, entry, *after)
        if isinstance(entry, slice) and (planes := sliced_planes(self, codes, full_key)):
            view = self._view(planes, axis)
            keeps_blocks = entry is ALL and self._scheme._row_roles
            view._is_cut = self._is_cut or (not keeps_blocks and cuts_blocks(self, full_key))
            return view
        if self._scheme.permuted or self._scheme.super_block or self._scheme.block_rows > 1:
            from tensorcore._ops.quantize.slicing import sliced_copy

            part = sliced_copy(self, full_key)
            if isinstance(part, Encoded):
                part._is_cut = True
            return part
        block, length = self._scheme.block_columns, self.shape[self._axis]
        # Only the blocks that hold the wanted values are decoded.
        wanted = range(length)[entry] if isinstance(entry, slice) else [range(length)[entry]]
        low, high = sorted((wanted[0], wanted[-1])) if wanted else (0, -1)
        first = low if isinstance(block, str) else low - low % block
        values = self[(*before, slice(first, high + 1), *after)].dequantize()
        if isinstance(entry, slice):
            within: slice | int = slice(wanted[0] - first if wanted else 0, None, entry.step)
            return values[(ALL,) * axis + (within,)][(ALL,) * axis + (slice(len(wanted)),)]
        return values[(ALL,) * axis + (low - first,)]

    def __setitem__(self, key: Any, values: object) -> None:
        """Quantizes the values into whole blocks, under this tensor's own tensor scale."""
        _assign_blocks()(self, key, values)

    def _gathered(self, key: Any) -> Any:
        """An integer array gathers rows, as from an embedding table, and only they are decoded."""
        from tensorcore._ops.indexing import advanced as indexing

        if not isinstance(key, tuple):
            rows = indexing.index_array(self.codes, key)
            if is_integer(rows.dtype):
                return indexing.take(cast(Any, self), rows, axis=0)
        return self.dequantize()[key]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @in_default_float_mode
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is not None and not copy:
            raise ValueError("copy=False, but the values of a quantized tensor must be computed")
        wide = dtype is not None and numpy.dtype(dtype) != numpy.float32
        return numpy.asarray(self.dequantize("float64" if wide else "float32"), dtype)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        from tensorcore._ops.exchange import numpy_functions

        return numpy_functions.apply(function, types, arguments, options)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return ufuncs.apply(ufunc, method, inputs, options)

    def __repr__(self) -> str:
        scheme = repr(self._scheme.name or self._scheme)
        place = "" if str(self.device) == "cpu" else f", device='{self.device}'"
        return (
            f"QuantizedTensor(shape={self.shape}, scheme={scheme}, axis={self._axis}, "
            f"nbytes={self.nbytes}{place})"
        )

    def __matmul__(self, other: object) -> Tensor:
        return _matmul()(self, other) if is_operand(other) else NotImplemented

    def __rmatmul__(self, other: object) -> Tensor:
        return _matmul()(other, self) if is_operand(other) else NotImplemented

    def __bool__(self) -> bool:
        return bool(self.dequantize())

    def __divmod__(self, other: object) -> tuple[Tensor, Tensor]:
        return (self // other, self % other) if is_operand(other) else NotImplemented

    def __rdivmod__(self, other: object) -> tuple[Tensor, Tensor]:
        return (
            (self.__rfloordiv__(other), self.__rmod__(other))
            if is_operand(other)
            else NotImplemented
        )

    __add__, __radd__ = _operator(functions.add), _operator(functions.add, True)
    __sub__, __rsub__ = _operator(functions.subtract), _operator(functions.subtract, True)
    __mul__, __rmul__ = _operator(functions.multiply), _operator(functions.multiply, True)
    __mod__, __rmod__ = _operator(functions.remainder), _operator(functions.remainder, True)
    __pow__, __rpow__ = _operator(functions.pow), _operator(functions.pow, True)
    __truediv__ = _operator(functions.divide)
    __rtruediv__ = _operator(functions.divide, True)
    __floordiv__ = _operator(functions.floor_divide)
    __rfloordiv__ = _operator(functions.floor_divide, True)
    __neg__, __pos__ = _operator(functions.negative), _operator(functions.positive)
    __abs__ = _operator(functions.abs)
    __lt__, __le__ = _operator(functions.less), _operator(functions.less_equal)
    __gt__, __ge__ = _operator(functions.greater), _operator(functions.greater_equal)
    __eq__ = _operator(functions.equal)  # type: ignore[assignment]
    __ne__ = _operator(functions.not_equal)  # type: ignore[assignment]
