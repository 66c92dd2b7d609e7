"""Gathers and scatters raw codes by index.

The arrays are of real scalars. `offsets` holds the distance in bits to each entry along the `axes`
indexed axes from `first_axis` on, and `dense` holds the indexed values.
"""

import math
from typing import NamedTuple

from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import RUN, THREADS, blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import View, by_value, view_of
from tensorcore._backend.cuda.runtime.records import Kernel
from tensorcore._core.array import Array
from tensorcore._dtypes.registry import dtype as as_dtype

WIDEST_WORD = 128


class Flat(NamedTuple):
    dense: bool
    groups: bool
    row: bool


def divisor(size: int) -> tuple[int, int, int]:
    """A `Divisor` of gather_scatter.h: the reciprocal, rounded up to 64 bits, and its shift."""
    shift = (size - 1).bit_length()
    return size, blocks_for(1 << 63 + shift, size), shift


def _zeros(like: Array, dtype: str, size: int) -> Array:
    return memory.new_array(type(like), as_dtype(dtype), size, like.device, zeroed=True)


def index_offsets(
    offsets: Array, earlier: Array | None, index: Array, length: int, stride: int, checked: bool
) -> bool:
    """Waits for the device only if `checked`."""
    shape, size = offsets.shape, offsets.size
    outside = _zeros(offsets, "uint64", 1) if checked else None
    base = by_value(0) if earlier is None else view_of(earlier, shape).merged()
    arguments = (offsets, view_of(index, shape).merged(), base, size, length, stride, outside)
    kernel = Kernel("index_offsets", {}, {"INDEX": index.dtype})
    launch(kernel, offsets.device, blocks_for(size, THREADS), THREADS, *arguments)
    return outside is None or not memory.first_value(outside, "uint64")


def _in_words(view: View, bits: int, word: int) -> View:
    """The last axis, which is contiguous, as wider items."""
    sizes, strides = (*view.sizes[:-1], view.sizes[-1] * bits // word), (*view.strides[:-1], word)
    return view.with_axes(sizes, strides)


def _plan(
    array: Array, first_axis: int, axes: int, offsets: Array, dense: Array
) -> tuple[dict[str, object], tuple[object, ...], int]:
    """The constants, the arguments that both kernels take, and the number of items."""
    whole, values, bits = view_of(array), view_of(dense).merged(), array.dtype.bits
    stop = first_axis + axes
    groups = whole.with_axes(whole.sizes[:first_axis], whole.strides[:first_axis]).merged()
    row = View(0, 0, whole.sizes[stop:], whole.strides[stop:], None).merged()

    # Where rows are contiguous on both sides, they move in the widest aligned words.
    in_rows = row.strides == (bits,) == values.strides[-1:] and values.sizes[-1] % row.sizes[0] == 0
    starts = [8 * view.address + view.offset for view in (whole, values)]
    starts += [*whole.strides[:stop], *values.strides[:-1]]
    if in_rows and (word := math.gcd(*starts, row.sizes[0] * bits, WIDEST_WORD)) >= max(bits, 8):
        row, values, bits = _in_words(row, bits, word), _in_words(values, bits, word), word
    alignment = math.gcd(*starts, *row.strides, values.strides[-1], WIDEST_WORD)
    constants = {
        "BITS": bits,
        "WHOLE_WORDS": bits % 8 == 0 and alignment % bits == 0,
        "FLAT": Flat(*(len(view.sizes) == 1 for view in (values, groups, row))),
    }
    divisors = divisor(offsets.size), divisor(math.prod(row.sizes))
    size = math.prod(values.sizes)
    return constants, (values, groups, row, offsets, *divisors, size), size


def gather(array: Array, first_axis: int, axes: int, offsets: Array, dense: Array) -> None:
    if dense.size == 0:
        return
    constants, arguments, size = _plan(array, first_axis, axes, offsets, dense)
    blocks = blocks_for(size, THREADS * (1 if constants["WHOLE_WORDS"] else RUN))
    launch(Kernel("gather", {}, constants), array.device, blocks, THREADS, *arguments)


def scatter(
    array: Array, first_axis: int, axes: int, offsets: Array, dense: Array, may_repeat: bool
) -> None:
    if dense.size == 0:
        return
    constants, arguments, size = _plan(array, first_axis, axes, offsets, dense)
    overwritten = _overwritten(offsets) if may_repeat and offsets.size > 1 else None
    kernel, blocks = Kernel("scatter", {}, constants), blocks_for(size, THREADS)
    launch(kernel, array.device, blocks, THREADS, *arguments, overwritten)


def _overwritten(offsets: Array) -> Array:
    """For each entry, whether a later one has the same offset."""
    entries = offsets.size
    bits = (entries + entries // 2).bit_length()
    overwritten, table = _zeros(offsets, "bool", entries), _zeros(offsets, "uint64", 1 << bits)
    kernel, blocks = Kernel("mark_overwritten"), blocks_for(entries, THREADS)
    launch(kernel, offsets.device, blocks, THREADS, overwritten, offsets, entries, table, bits)
    return overwritten
