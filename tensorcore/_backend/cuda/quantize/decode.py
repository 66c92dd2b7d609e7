"""Blocks along the last axis, as kernels/blocks.h sees them, and dequantizing."""

from enum import IntEnum
from typing import NamedTuple

from tensorcore._backend.cuda.runtime.launch import RUN, THREADS, blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import View, by_value, view_of
from tensorcore._backend.cuda.runtime.records import Kernel
from tensorcore._core.array import Array
from tensorcore._core.views import memory_order
from tensorcore._dtypes.descriptor import DType

OddProduct = IntEnum("OddProduct", "NEITHER BY_SCALE BY_OUTER", start=0)
UNREAD = float("nan")
USUAL_BLOCKS = (16, 32, 64, 128, 256)


class Blocking(NamedTuple):
    size: int
    length: int
    block: int
    per_row: int
    blocks: int
    skipped: int
    across: int
    pieces: int = 1

    @property
    def is_aligned(self) -> bool:
        """Whether each run lies in one block."""
        return (self.length | self.block | self.skipped) % RUN == 0

    def constants(self, packed: bool) -> dict[str, object]:
        """Those of blocks.h. Only the usual lengths of block get a kernel of their own."""
        is_one_row = self.length == self.size and not (self.skipped or self.across)
        is_regular = is_one_row and self.block in USUAL_BLOCKS and self.size % self.block == 0
        return {
            "ALIGNED": self.is_aligned,
            "PACKED": self.is_aligned and packed,
            "REGULAR_BLOCK": self.block if is_regular else 0,
        }

    def cut_into(self, piece_length: int) -> "Blocking":
        return self._replace(pieces=blocks_for(self.block, piece_length))


def runs_across_memory(array: Array) -> bool:
    """Whether a step to the next row is shorter than a step along one."""
    fastest = memory_order(array)[-1]
    return fastest != array.ndim - 1 and array.shape[fastest] >= RUN


def blocking_of(array: Array, block: int, across: bool, skipped: int = 0) -> Blocking:
    """`block` reaches the end of a row at most, unless it is the size of the whole array."""
    size, length = array.size, array.shape[-1]
    # One long row spares the kernels a division.
    if block > skipped + length or not (across or skipped or length % block):
        length, across = size, False
    rows, per_row = size // length, blocks_for(skipped + length, block)
    return Blocking(size, length, block, per_row, rows * per_row, skipped, rows * across)


def merged_view(array: Array | None) -> View:
    return by_value(0) if array is None else view_of(array).merged()


class Decoding(NamedTuple):
    """A value is (code - zero point) x (block scale x `inner`) x `outer`, computed in `lanes`.

    A `factor` takes the place of the one that is UNREAD. Float32 lanes then give way to
    float64 unless they hold it, and it is at least `least_factor` in size.
    """

    lanes: DType
    inner: float
    outer: float
    to_odd: bool
    factor: Array | None = None
    least_factor: float = 0


def dequantize_blocks(
    values: Array,
    codes: Array,
    scales: Array,
    points: Array | None,
    block: int,
    skipped: int,
    how: Decoding,
) -> None:
    """Fills the first array, which is not empty. Rows start `skipped` values into a block."""
    across = runs_across_memory(codes) or runs_across_memory(values)
    blocking = blocking_of(codes, block, across, skipped)
    out, source, *per_block = map(merged_view, (values, codes, scales, points, how.factor))
    packed = out.is_aligned_row(values.dtype.bits) and source.is_aligned_row(codes.dtype.bits)
    last_product = OddProduct.BY_SCALE if how.outer == 1 else OddProduct.BY_OUTER
    constants = {
        "ELEMENT": codes.dtype,
        "SCALE": scales.dtype,
        "POINT": (scales if points is None else points).dtype,
        "FACTOR": (scales if how.factor is None else how.factor).dtype,
        "TARGET": values.dtype,
        "HAS_POINTS": points is not None,
        "READS_FACTOR": how.factor is not None,
        "HAS_OUTER": how.outer != 1,
        "IN_FLOAT32": how.lanes.bits == 32,
        "TO_ODD": last_product if how.to_odd else OddProduct.NEITHER,
        **blocking.constants(packed),
    }
    arguments = (out, source, *per_block, blocking, how.inner, how.outer, how.least_factor)
    grid = blocks_for(values.size, THREADS * RUN)
    launch(Kernel("dequantize", {}, constants), values.device, grid, THREADS, *arguments)
