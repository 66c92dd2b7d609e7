"""A matmul as the CUDA planner sees it, and its records in operands.h."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy

from tensorcore._backend.cuda.matmul.dtypes import BOOL, INT32, INT64
from tensorcore._backend.cuda.matmul.launches import LHS, NO_MEMORY, RHS, LaunchPlan, Template
from tensorcore._backend.cuda.runtime.launch import MATMUL_AXES, PLANE_AXES, Record
from tensorcore._backend.cuda.runtime.records import Codec
from tensorcore._dtypes.descriptor import DType
from tensorcore._quant.planes import row_axis

# An operand's axes are K, its M or N, then the batch axes from the innermost out. A result has N
# and M in the first two places.
K_AXIS, MN_AXIS, BATCH, NO_AXIS = 0, 1, 2, -1

OperandRounding = IntEnum("OperandRounding", "UNROUNDED TF32 BFLOAT16 LOW_HALF HIGH_HALF", start=0)
ScalePart = IntEnum("ScalePart", "WHOLE POWER SIGNIFICAND", start=0)


class Layout(NamedTuple):
    """All that a plan knows of an array."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    phase: int  # the bit at which it starts, modulo 16 bytes


class Blocking(NamedTuple):
    """All that a plan knows of a `BlockView`, beside its planes."""

    axis: int
    block: int
    super_block: int
    block_rows: int
    fixed_scale: float
    has_offsets: bool


class Plane(NamedTuple):
    """Real scalars. All is counted in bits, and an axis of length 1 has the stride 0."""

    slot: int
    strides: tuple[int, ...]
    offset: int = 0  # from the slot's address
    phase: int = 0  # of that address, modulo 16 bytes

    def with_strides(self, strides: Sequence[int]) -> "Plane":
        return self._replace(strides=tuple(strides))

    def shifted(self, bits: int) -> "Plane":
        return self._replace(offset=self.offset + bits)

    def alignment(self, but_for_axis: int | None = None) -> int:
        """The largest power of two, up to 128 bits, that divides the place of each element."""
        places = 128 | self.phase + self.offset
        for axis, stride in enumerate(self.strides):
            if axis != but_for_axis:
                places |= stride
        return places & -places


NO_PLANE = Plane(NO_MEMORY, ())


class Encoding(NamedTuple):
    """`Scheme` gives the two forms of a value. The multiplier is a fixed tensor scale."""

    codes: DType = BOOL
    scales: DType = BOOL
    zeros: DType = BOOL
    tensor_scale: DType = BOOL
    has_scales: bool = False
    has_zeros: bool = False
    has_tensor_scale: bool = False
    multiplier: float = 1.0
    blocked_axis: int = K_AXIS
    block: int = 1
    aligned: bool = True  # whether each code of each plane starts at a multiple of its width
    scales_part: ScalePart = ScalePart.WHOLE
    multiplier_part: ScalePart = ScalePart.WHOLE  # of the tensor scale too
    super_scales: DType = BOOL  # of the super-offsets too
    has_supers: bool = False
    has_offsets: bool = False  # in the place of the zero points
    has_codebook: bool = False
    super_block: int = 1
    row_axis: int = NO_AXIS  # of tiles
    block_rows: int = 1

    @property
    def is_affine(self) -> bool:
        return self.has_supers or self.has_offsets or self.has_codebook

    def extent(self, axis: int) -> int:
        """How many indices on this axis are in one block."""
        if axis == self.row_axis:
            return self.block_rows
        return self.block if axis == self.blocked_axis else 1

    @property
    def is_scaled(self) -> bool:
        return self.has_scales or self.has_tensor_scale or self.multiplier != 1


class Operand(NamedTuple):
    encoding: Encoding = Encoding()
    codes: Any = None  # a Plane; None in an operand that holds only the epilogue's scales
    scales: Plane | None = None
    zeros: Plane | None = None  # or the offsets
    super_scales: Plane | None = None
    super_offsets: Plane | None = None
    tensor_scale: Plane | None = None
    codebook: Plane | None = None

    @property
    def strided(self) -> tuple[Plane | None, ...]:
        """The planes that have the matmul's axes."""
        return self.codes, self.scales, self.zeros, self.super_scales, self.super_offsets

    def varies_in_scale(self, axis: int) -> bool:
        return any(plane and plane.strides[axis] for plane in self.strided[1:])


class SecondTerm(NamedTuple):
    """A complex matmul's second real term, over the codes' other parts. Shifts count bits."""

    exists: bool = False
    lhs_shift: int = 0
    rhs_shift: int = 0
    negated: bool = False


class Problem(NamedTuple):
    """`out[batch, m, n]` is the sum over k of `lhs[batch, m, k] * rhs[batch, n, k]`."""

    plan: LaunchPlan  # receives the launches that compute it
    rows: int
    columns: int
    k_size: int
    batch: tuple[int, ...]
    lhs: Operand
    rhs: Operand
    accumulator: DType  # float32 or float64; or the integer format in which sums wrap
    precision: str  # one of the policy's, or "allow_tf32"
    out: Plane
    codec: Codec
    second: SecondTerm = SecondTerm()
    negated: bool = False
    indices: Plane | None = None  # each sum's row-major index, if the cast mode needs it
    overflowed: Plane | None = None  # if overflow raises

    @property
    def result(self) -> DType:
        return self.codec.format

    @property
    def rounding(self) -> OperandRounding:
        """For the GEMV and naive kernels. They need no tf32x3, which only imitates float32."""
        return OperandRounding.__members__.get(self.precision.upper(), OperandRounding.UNROUNDED)

    @property
    def has_narrow_integers(self) -> bool:
        bits = max(self.lhs.encoding.codes.bits, self.rhs.encoding.codes.bits)
        return self.accumulator in (INT32, INT64) and bits <= 8

    def transposed(self) -> "Problem":
        def swapped(plane: Plane) -> Plane:
            columns, rows, *batch = plane.strides
            return plane.with_strides((rows, columns, *batch))

        exists, lhs_shift, rhs_shift, negated = self.second
        return self._replace(
            rows=self.columns,
            columns=self.rows,
            lhs=self.rhs,
            rhs=self.lhs,
            out=swapped(self.out),
            indices=self.indices and swapped(self.indices),
            second=SecondTerm(exists, rhs_shift, lhs_shift, negated),
        )

    def with_result_in_rows(self) -> "Problem":
        """Transposed, if that puts neighbours along N closer in memory."""
        columns, rows = map(abs, self.out.strides[:BATCH])
        return self.transposed() if 0 < rows < columns else self

    def template(self, k_split: int = 0, splits: int = 1, split_stride: int = 0) -> Template:
        planes = (*self.lhs[1:], *self.rhs[1:], self.out, self.indices, self.overflowed)
        sizes = (
            self.rows,
            self.columns,
            self.k_size,
            k_split,
            splits,
            prod(self.batch),
            *self.batch,
        )
        return _template(planes, split_stride, sizes)


class Window(NamedTuple):
    """A block of one operand, or of the result."""

    batch: int
    batches: int
    mn: int
    mn_size: int
    start: int  # along K, or the result's N
    length: int
    padded_mn: int
    padded_length: int

    def record(self) -> Record:
        return Record(struct.pack("8q", *self))


# The launches of a large matmul mostly share their records.
@lru_cache(maxsize=16)
def _template(
    planes: tuple[Plane | None, ...], split_stride: int, sizes: tuple[int, ...]
) -> Template:
    present, words = [plane or NO_PLANE for plane in planes], []
    for plane, axes in zip(present, PLANE_AXES, strict=True):
        words += [0, plane.offset, *plane.strides, *[0] * (axes - len(plane.strides))]
    words += [0, 0, 0, 0, split_stride, *sizes, *[0] * (4 + MATMUL_AXES - len(sizes))]
    packed = numpy.array(words, numpy.int64).view(numpy.uint64)
    return Template(packed, [plane.slot for plane in present])


def plane_of(layout: Layout, slot: int, axes: Sequence[int]) -> Plane:
    """`axes` gives the array's axis for each of the plane's, or -1 for none."""
    _, shape, strides, phase = layout
    own = (strides[axis] if axis >= 0 and shape[axis] > 1 else 0 for axis in axes)
    return Plane(slot, tuple(own), phase % 8, phase - phase % 8)


def operand_of(
    layouts: Sequence[Any], slot: int, blocking: Blocking | None, axes: Sequence[int], shift: int
) -> Operand:
    """The operand whose arrays start at this slot. `shift` is added to its codes' position."""
    parts = [fields and Layout(*fields) for fields in layouts[slot : slot + RHS - LHS]]
    planes = [
        part and plane_of(part, own, axes if has_axes else ())
        for own, (part, has_axes) in enumerate(zip(parts, PLANE_AXES, strict=False), slot)
    ]
    planes[0] = planes[0].shifted(shift)
    aligned = all(
        plane.alignment() >= part.dtype.bits & -part.dtype.bits
        for part, plane in zip(parts, planes, strict=True)
        if part
    )
    codes, scales, zeros, supers, _, tensor_scale, codebook = parts
    encoding = Encoding(codes.dtype, aligned=aligned)
    if blocking is None:
        return Operand(encoding, *planes)
    encoding = encoding._replace(
        scales=scales.dtype,
        zeros=zeros.dtype if zeros else BOOL,
        tensor_scale=tensor_scale.dtype if tensor_scale else BOOL,
        super_scales=supers.dtype if supers else BOOL,
        has_scales=True,
        has_zeros=zeros is not None,
        has_tensor_scale=tensor_scale is not None,
        has_supers=supers is not None,
        has_offsets=blocking.has_offsets,
        has_codebook=codebook is not None,
        multiplier=blocking.fixed_scale,
    )
    if scales.shape[blocking.axis] > 1:
        encoding = encoding._replace(
            blocked_axis=axes.index(blocking.axis),
            block=blocking.block,
            super_block=blocking.super_block,
        )
    rows = row_axis(len(scales.shape), blocking.axis)
    if blocking.block_rows > 1 and scales.shape[rows] > 1:
        encoding = encoding._replace(row_axis=axes.index(rows), block_rows=blocking.block_rows)
    return Operand(encoding, *planes)


def row_major(sizes: Sequence[int], step: int) -> tuple[int, ...]:
    """Contiguous strides for sizes that are listed from the innermost out."""
    strides = []
    for size in sizes:
        strides.append(step * (size > 1))
        step *= size
    return tuple(strides)
