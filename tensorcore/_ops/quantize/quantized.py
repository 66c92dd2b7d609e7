"""The quantized tensor: its checks, its views and its operators."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Self, cast

import numpy

from tensorcore._core.array import Array
from tensorcore._core.device import Device, device as as_device
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import is_basic_index, normalise_axis, permuted, subview
from tensorcore._dtypes import registry
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import is_float, is_integer
from tensorcore._ops.cast import transfers
from tensorcore._ops.cast.convert import reshape
from tensorcore._ops.devices import check_same_device
from tensorcore._ops.elementwise import functions
from tensorcore._ops.elementwise.apply import is_operand
from tensorcore._ops.exchange import ufuncs
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.exchange.importing import as_array, device_among, operand
from tensorcore._ops.quantize.layout import restored, scales_shape, working_order
from tensorcore._quant import schemes
from tensorcore._quant.schemes import Scheme


@in_default_float_mode
def _factor_array(factor: float, codes: Array) -> Any:
    """A tensor scale as a 0-d tensor: float32 if that holds it, else float64."""
    with numpy.errstate(all="ignore"):
        narrow = numpy.float32(factor)
    value = narrow if float(narrow) == factor else numpy.float64(factor)
    return as_array(type(codes), value, None, codes.device)


@cache
def _matmul() -> Callable[[object, object], Any]:
    """An import statement in each call would add a third to a small product's time."""
    from tensorcore._ops.matmul.functions import matmul

    return matmul


def _divmod(left: object, right: object) -> Any:
    return functions.floor_divide(left, right), functions.remainder(left, right)


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Encoded, *others: object) -> Any:
        if not all(map(is_operand, others)):
            return NotImplemented
        return function(*others, self) if reflected else function(self, *others)

    return method


class QuantizedTensor(Encoded):
    """Codes and the scales of their blocks. `tc.quantize` makes one; this wraps, with no copy.

    A value is (code - zero point) x block scale x tensor scale. Each field may have any strides.

    - `codes`: a tensor of `scheme.element`, with the shape of the values.
    - `axis`: the axis that blocks run along, counted from 0. Code `i` there is in block
      `i // scheme.block`, and the last block may be short.
    - `scales`: a tensor of `scheme.scale`, with the shape of the codes but for one entry per block
      along `axis`. A "row" is one block unless it is empty. Every length is 1 for "tensor".
    - `zero_points`: None, or a tensor of any integer or float format with the shape of the scales.
    - `tensor_scale`: None, or a 0-d float tensor; there too where the scheme fixes its value.
    """

    __slots__ = ("__weakref__", "_axis", "_codes", "_factor", "_scales", "_scheme", "_zero_points")

    def __init__(
        self,
        codes: object,
        scales: object,
        scheme: str | Scheme,
        axis: int = -1,
        zero_points: object = None,
        tensor_scale: object = None,
    ) -> None:
        self._scheme = scheme = schemes.scheme(scheme)
        device = device_among((codes, scales, zero_points, tensor_scale))
        self._codes = _in_format(operand(codes, device), scheme.element, "codes")
        if self.ndim == 0:
            raise ValueError("blocks run along an axis, and a 0-d tensor has none")
        self._axis = normalise_axis(axis, self.ndim)
        self._scales = self._per_block(
            _in_format(self._beside_codes(scales), scheme.scale, "scales")
        )
        self._zero_points = self._checked_zero_points(zero_points)
        self._factor = self._checked_factor(tensor_scale)

    def _beside_codes(self, given: object) -> Any:
        part = operand(given, self.device)
        check_same_device(self._codes, part)
        return part

    def _per_block(self, part: Array, role: str = "scales") -> Any:
        wanted = scales_shape(self.shape, self._scheme, self._axis)
        if part.shape == wanted:
            return part
        # Checkpoints leave out the axes that "row" and "tensor" blocks reduce to length 1.
        if self._scheme.block == "tensor" and part.size == 1:
            return reshape(part, wanted)
        before, after = wanted[: self._axis], wanted[self._axis + 1 :]
        if self._scheme.block == "row" and part.shape in (before + after, (*before, 1, *after)):
            # They may also hold a scale for each empty row, which needs none.
            key = (*(_ALL,) * self._axis, slice(wanted[self._axis]))
            return subview(reshape(part, (*before, 1, *after)), key)
        raise ValueError(
            f"codes of shape {self.shape} with block={self._scheme.block!r} along axis "
            f"{self._axis} need {role} of shape {wanted}, not {part.shape}"
        )

    def _checked_zero_points(self, given: object) -> Any:
        if self._scheme.zero_point != (given is not None):
            problem = "are missing" if given is None else "were given"
            raise ValueError(
                f"the scheme has zero_point={self._scheme.zero_point}, but zero_points {problem}"
            )
        if given is None:
            return None
        points = self._beside_codes(given)
        if points.dtype.lanes != 1 or not (is_integer(points.dtype) or is_float(points.dtype)):
            raise TypeError(f"zero_points must be integers or real floats, not {points.dtype}")
        return self._per_block(points, "zero_points")

    @in_default_float_mode
    def _checked_factor(self, given: object) -> Any:
        declared = self._scheme.tensor_scale
        if given is None:
            if declared is True:
                raise ValueError("the scheme has tensor_scale=True, but tensor_scale is missing")
            return _factor_array(declared, self._codes) if declared else None
        if declared is False:
            raise ValueError("the scheme has tensor_scale=False, but a tensor_scale was given")
        factor = (
            _factor_array(float(given), self._codes)
            if isinstance(given, int | float)
            else self._beside_codes(given)
        )
        if factor.dtype.lanes != 1 or not is_float(factor.dtype):
            raise TypeError(f"tensor_scale must be a real float, not {factor.dtype}")
        if factor.size != 1:
            raise ValueError(f"tensor_scale must be one value, but has the shape {factor.shape}")
        if declared is not True and to_scalar(factor) != declared:
            raise ValueError(f"the scheme fixes tensor_scale at {declared}, not {float(factor)}")
        return reshape(factor, ()) if factor.ndim else factor

    @property
    def codes(self) -> Any:
        """The elements, packed, in the shape of the values."""
        return self._codes

    @property
    def scales(self) -> Any:
        """One scale per block."""
        return self._scales

    @property
    def zero_points(self) -> Any:
        """The code that stands for zero in each block, or None."""
        return self._zero_points

    @property
    def tensor_scale(self) -> Any:
        """The factor that all blocks share, as a 0-d tensor, or None."""
        return self._factor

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
        return tuple(self._codes.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return int(self._codes.ndim)

    @property
    def size(self) -> int:
        """The number of values."""
        return int(self._codes.size)

    @property
    def device(self) -> Device:
        """Where the codes and scales are."""
        device: Device = self._codes.device
        return device

    @property
    def nbytes(self) -> int:
        """The packed size of all fields. A tensor scale that the scheme fixes takes no room."""
        factor = self._factor if self._scheme.tensor_scale is True else None
        parts = (self._codes, self._scales, self._zero_points, factor)
        return sum(part.nbytes for part in parts if part is not None)

    @in_default_float_mode
    def dequantize(self, dtype: object = "float32") -> Any:
        """The values in a float format, rounded to nearest even whatever the policy."""
        from tensorcore._ops.quantize.decode import dequantize

        return dequantize(self, registry.dtype(dtype))

    def _dequantize_into(self, tile: Array, corner: Sequence[int]) -> None:
        from tensorcore._ops.quantize.decode import dequantize_into

        dequantize_into(self, tile, corner)

    def to_device(self, device: Device | str, /, *, stream: object = None) -> Self:
        """The same codes and scales on that device; itself if they are there.

        A copy to or from a GPU runs on `stream`, by default the current one.
        """
        place = as_device(device)
        order = working_order(self._codes, self._scheme, self._axis)

        def along_blocks(part: Array) -> Array:
            return restored(transfers.to_device(permuted(part, order), place, stream), order)

        copy = self._view(along_blocks(self._codes), self._axis, along_blocks)
        if self._factor is not None:
            copy._factor = transfers.to_device(self._factor, place, stream)
        return self if place is self.device else copy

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
        codes, axis = permuted(self._codes, order), order.index(self._axis)
        return self._view(codes, axis, lambda part: permuted(part, order))

    def _view(self, codes: Array, axis: int, per_block: Callable[[Array], Array]) -> Self:
        view = object.__new__(type(self))
        view._scheme, view._factor, view._codes, view._axis = (
            self._scheme,
            self._factor,
            codes,
            axis,
        )
        view._scales = per_block(self._scales)
        view._zero_points = None if self._zero_points is None else per_block(self._zero_points)
        return view

    def __getitem__(self, key: Any) -> Any:
        """A quantized view if the key keeps the blocks in step; else the values, as float32."""
        if not is_basic_index(key):
            return self._picked(key)
        codes = subview(self._codes, key)
        before, entry, after = _split_key(key, self.ndim, self._axis)
        axis = sum(other is None or isinstance(other, slice) for other in before)
        block, length = self._scheme.block, self.shape[self._axis]
        if isinstance(entry, slice):
            start, stop, step = entry.indices(length)
            if block == "tensor":
                return self._view(codes, axis, lambda part: reshape(part, (1,) * codes.ndim))
            if block == "row":
                kept = (*before, slice(codes.shape[axis]), *after)
                return self._view(codes, axis, lambda part: subview(part, kept))
            if step == 1 and start % block == 0:
                blocks = slice(start // block, -(-stop // block) if stop > start else 0)
                return self._view(
                    codes, axis, lambda part: subview(part, (*before, blocks, *after))
                )
        # Only the blocks that hold the wanted values are decoded.
        wanted = range(length)[entry] if isinstance(entry, slice) else [range(length)[entry]]
        low, high = sorted((wanted[0], wanted[-1])) if wanted else (0, -1)
        first = low if isinstance(block, str) else low - low % block
        values = self[(*before, slice(first, high + 1), *after)].dequantize()
        if isinstance(entry, slice):
            within: slice | int = slice(wanted[0] - first if wanted else 0, None, step)
            return values[(_ALL,) * axis + (within,)][(_ALL,) * axis + (slice(len(wanted)),)]
        return values[(_ALL,) * axis + (low - first,)]

    def _picked(self, key: Any) -> Any:
        """Rows that an integer array picks, as from an embedding table, are decoded alone."""
        from tensorcore._ops.indexing import advanced as indexing

        if not isinstance(key, tuple):
            rows = indexing.index_array(self._codes, key)
            if is_integer(rows.dtype):
                return indexing.take(cast(Any, self), rows, axis=0)
        return self.dequantize()[key]

    def __len__(self) -> int:
        return self.shape[0]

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
        place = "" if self.device.type == "cpu" else f", device='{self.device}'"
        return (
            f"QuantizedTensor(shape={self.shape}, scheme={scheme}, axis={self._axis}, "
            f"nbytes={self.nbytes}{place})"
        )

    def __matmul__(self, other: object) -> Any:
        return _matmul()(self, other) if is_operand(other) else NotImplemented

    def __rmatmul__(self, other: object) -> Any:
        return _matmul()(other, self) if is_operand(other) else NotImplemented

    def __bool__(self) -> bool:
        return bool(self.dequantize())

    __divmod__, __rdivmod__ = _operator(_divmod), _operator(_divmod, True)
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
    __eq__, __ne__ = _operator(functions.equal), _operator(functions.not_equal)


_ALL = slice(None)


def _in_format(part: Any, format: DType, role: str) -> Any:
    if part.dtype is not format:
        raise TypeError(
            f"the scheme's {role} are {format}, not {part.dtype}; "
            f"if these are their raw bits, pass tc.asarray({role}).view({format.name!r})"
        )
    return part


def _split_key(key: Any, ndim: int, axis: int) -> tuple[list[Any], Any, list[Any]]:
    """A valid basic index as the entries before the one for `axis`, that one, and those after."""
    entries = list(key) if isinstance(key, tuple) else [key]
    spare = ndim - sum(entry is not None and entry is not ... for entry in entries)
    gap = next((at for at, entry in enumerate(entries) if entry is ...), len(entries))
    entries[gap : gap + 1] = [_ALL] * spare
    at = [at for at, entry in enumerate(entries) if entry is not None][axis]
    return entries[:at], entries[at], entries[at + 1 :]
