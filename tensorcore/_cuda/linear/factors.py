"""The description of a product, and its records in kernels/factors.h."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

from tensorcore._core.array import Array, placement
from tensorcore._cuda.driver import Gpu
from tensorcore._cuda.launch import MAX_AXES, PLANE_BYTES, Record
from tensorcore._cuda.records import Narrowing
from tensorcore._dtypes import registry
from tensorcore._dtypes.descriptor import DType

BOOL, INT8, INT32, INT64 = map(registry.dtype, ("bool", "int8", "int32", "int64"))
FLOAT16, BFLOAT16 = registry.dtype("float16"), registry.dtype("bfloat16")
FLOAT32, FLOAT64 = registry.dtype("float32"), registry.dtype("float64")
C_TYPES = {INT32: "i32", INT64: "i64", FLOAT32: "float", FLOAT64: "double"}

# A factor's axes are its depth, its lines, then the batch axes from the innermost out.
# A result has its columns and its rows in the first two places.
DEPTH, LINE, BATCH = 0, 1, 2

Portion = IntEnum("Portion", "WHOLE TF32 BFLOAT16 BIG SMALL FINITE_BIG LOW_HALF HIGH_HALF", start=0)
# What our own kernels do for a precision. They have no use for tf32x3, which only imitates float32.
ROUNDINGS = {"tf32": Portion.TF32, "bfloat16": Portion.BFLOAT16}

# By the number of axes.
_PLANES = [struct.Struct(f"Q{1 + n}q{8 * (MAX_AXES - n)}x") for n in range(MAX_AXES + 1)]
_EXTENTS = [struct.Struct(f"{4 + n}q{8 * (MAX_AXES - n)}x") for n in range(MAX_AXES + 1)]
_NO_PLANE = bytes(PLANE_BYTES)
_WINDOW = struct.Struct("8q")


class Plane(NamedTuple):
    """Real scalars. The offset and strides count bits, and an axis of length 1 has the stride 0."""

    block: Any
    address: int
    offset: int
    strides: tuple[int, ...]

    def with_strides(self, strides: Sequence[int]) -> "Plane":
        return Plane(self.block, self.address, self.offset, tuple(strides))

    def alignment(self, but_for_axis: int | None = None) -> int:
        """The largest power of two, up to 128 bits, that divides the place of each element."""
        places = 128 | 8 * self.address + self.offset
        for axis, stride in enumerate(self.strides):
            if axis != but_for_axis:
                places |= stride
        return places & -places

    def packed(self) -> bytes:
        return _PLANES[len(self.strides)].pack(self.address, self.offset, *self.strides)


class Encoding(NamedTuple):
    """A value is (code - zero point) x scale x tensor scale x multiplier, less what is absent."""

    codes: DType = BOOL
    scales: DType = BOOL
    zeros: DType = BOOL
    tensor_scale: DType = BOOL
    has_scales: bool = False
    has_zeros: bool = False
    has_tensor_scale: bool = False
    multiplier: float = 1.0
    blocked_axis: int = DEPTH
    block: int = 1
    aligned: bool = True  # whether each code of each plane starts at a multiple of its width

    @property
    def is_scaled(self) -> bool:
        return self.has_scales or self.has_tensor_scale or self.multiplier != 1


class Factor(NamedTuple):
    encoding: Encoding = Encoding()
    codes: Any = None  # a Plane, which only a factor of nothing but scales lacks
    scales: Plane | None = None
    zeros: Plane | None = None
    tensor_scale: Plane | None = None

    def varies_in_scale(self, axis: int) -> bool:
        return any(plane and plane.strides[axis] for plane in (self.scales, self.zeros))

    def record(self) -> Record:
        return record_of(self[1:])


class SecondTerm(NamedTuple):
    """A complex product has one, over other parts of the same codes. Shifts count bits."""

    exists: bool = False
    left_shift: int = 0
    right_shift: int = 0
    negated: bool = False


class Product(NamedTuple):
    """`out[batch, row, column]` is the sum of `left[batch, row, k] * right[batch, column, k]`."""

    gpu: Gpu
    rows: int
    columns: int
    depth: int
    batch: tuple[int, ...]
    left: Factor
    right: Factor
    sums: DType  # float32 or float64; or the integer format in which sums wrap
    precision: str  # one of the policy's, or "allow_tf32"
    out: Plane
    result: DType
    narrowing: Narrowing = Narrowing()
    second: SecondTerm = SecondTerm()
    negated: bool = False
    indices: Plane | None = None  # each sum's row-major index, if the narrowing needs it
    misfit: Plane | None = None  # these two are explained in kernels/factors.h
    sought: int = -1

    @property
    def has_narrow_integers(self) -> bool:
        bits = max(self.left.encoding.codes.bits, self.right.encoding.codes.bits)
        return self.sums in (INT32, INT64) and bits <= 8

    def transposed(self) -> "Product":
        def swapped(plane: Plane) -> Plane:
            columns, rows, *batch = plane.strides
            return plane.with_strides((rows, columns, *batch))

        exists, left_shift, right_shift, negated = self.second
        return self._replace(
            rows=self.columns,
            columns=self.rows,
            left=self.right,
            right=self.left,
            out=swapped(self.out),
            indices=self.indices and swapped(self.indices),
            second=SecondTerm(exists, right_shift, left_shift, negated),
        )

    def extent(self, span: int = 0, parts: int = 1) -> Record:
        sizes = (self.rows, self.columns, self.depth, span, parts, prod(self.batch), *self.batch)
        return Record(_EXTENTS[BATCH + len(self.batch)].pack(*sizes))


class Window(NamedTuple):
    """A block of one factor, or of the result."""

    batch: int
    batches: int
    line: int
    lines: int
    start: int  # in depth, or in the result's columns
    length: int
    padded_lines: int
    padded_length: int

    def record(self) -> Record:
        return Record(_WINDOW.pack(*self))


def record_of(planes: Sequence[Plane | None], rest: bytes = b"") -> Record:
    packed = [plane.packed() if plane else _NO_PLANE for plane in planes]
    blocks = [plane.block for plane in planes if plane and plane.block is not None]
    return Record(b"".join(packed) + rest, blocks)


def plane_of(array: Array, axes: Sequence[int], shift: int = 0) -> Plane:
    """`axes` gives the array's axis for each of the plane's, or a negative number for none."""
    address, offset, strides, block = placement(array)
    shape = array.shape
    own = [strides[axis] if axis >= 0 and shape[axis] > 1 else 0 for axis in axes]
    return Plane(block, address, offset + shift, tuple(own))


def factor_of(codes: Array, quantized: Any, axes: Sequence[int], shift: int = 0) -> Factor:
    """`codes` has real scalars. `quantized` is the tensor that they belong to, or None."""
    plane = plane_of(codes, axes, shift)
    aligned = plane.alignment() >= codes.dtype.bits & -codes.dtype.bits
    if quantized is None:
        return Factor(Encoding(codes.dtype, aligned=aligned), plane)
    scheme, scales, blocked = quantized.scheme, quantized.scales, quantized.axis
    is_derived = scheme.tensor_scale is True
    arrays = (scales, quantized.zero_points, quantized.tensor_scale if is_derived else None)
    planes: list[Plane | None] = [None] * 3
    formats = [BOOL] * 3
    for i, array in enumerate(arrays):
        if array is not None:
            planes[i] = part = plane_of(array, axes if array.ndim else [-1] * len(axes))
            formats[i] = format = array.dtype
            aligned = aligned and part.alignment() >= format.bits & -format.bits
    has_blocks = scales.shape[blocked] > 1
    encoding = Encoding(
        codes.dtype,
        *formats,
        True,
        arrays[1] is not None,
        is_derived,
        float(scheme.tensor_scale or 1),
        axes.index(blocked) if has_blocks else DEPTH,
        scheme.block if has_blocks else 1,
        aligned,
    )
    return Factor(encoding, plane, *planes)


def row_major(sizes: Sequence[int], step: int) -> tuple[int, ...]:
    """Packed strides for sizes that are listed from the innermost out."""
    strides = []
    for size in sizes:
        strides.append(step * (size > 1))
        step *= size
    return tuple(strides)


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
