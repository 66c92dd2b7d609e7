"""The first few values of each row, as a stable sort would order them."""

import math
from typing import TypeVar

from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import (
    ENOUGH_WARPS,
    WARP,
    blocks_for,
    ceiling_power,
    launch,
)
from tensorcore._backend.cuda.runtime.layouts import view_of
from tensorcore._backend.cuda.runtime.records import Kernel
from tensorcore._backend.plans.sort import KeyLayout
from tensorcore._core.array import Array
from tensorcore._dtypes.registry import dtype as as_dtype

_A = TypeVar("_A", bound=Array)

MOST = 256  # kWarp * kMostDepth
THREADS = 128
LONGEST_PART = 1 << 30
_AS_THEY_ARE = KeyLayout()


def first_keys(
    array: _A, k: int, layout: KeyLayout = _AS_THEY_ARE, out: _A | None = None
) -> tuple[_A, _A]:
    """The `k` lowest keys along the last axis, ascending, and their int64 indices.

    Ties go to the lower index. `k` is at most `MOST`, and at most that axis's length. The
    indices go into `out`, if it is given.
    """
    keys, indices = _first_of_parts(array, k, layout, None, out)
    # The parts are in order, so among their winners an earlier place is still a lower index.
    while keys.size and keys.shape[-1] > k:
        keys, indices = _first_of_parts(keys, k, _AS_THEY_ARE, indices, out)
    return keys, indices


def _first_of_parts(
    array: _A, k: int, layout: KeyLayout, names: _A | None, out: _A | None
) -> tuple[_A, _A]:
    view, bits = view_of(array), array.dtype.bits
    *outer, length = view.sizes
    rows, parts = math.prod(outer), 1
    if rows and k:
        # Insertions are common at the start of a part, so parts are far longer than k.
        parts = min(ENOUGH_WARPS // rows, length // (2048 + 16 * k))
        parts = max(parts, blocks_for(length, LONGEST_PART))
    cls, shape, device = type(array), (*outer, parts * k), array.device
    keys = memory.new_array(cls, as_dtype("uint64" if bits > 32 else "uint32"), shape, device)
    if out is None or parts > 1:
        out = memory.new_array(cls, as_dtype("int64"), shape, device)
    alignment = math.gcd(8 * view.address + view.offset, *view.strides)
    constants = {
        "LAYOUT": layout,
        "BITS": bits,
        "ALIGNED": bits % 8 == 0 and alignment % bits == 0,
        "DEPTH": ceiling_power(blocks_for(k, WARP)),
    }
    kernel = Kernel("select_first", {"KEY": f"u{keys.dtype.bits}"}, constants)
    starts, warps = view.with_axes(outer, view.strides[:-1]).merged(), rows * parts if k else 0
    arguments = (keys, out, starts, length, view.strides[-1], names, k, parts, warps)
    launch(kernel, array.device, blocks_for(warps * WARP, THREADS), THREADS, *arguments)
    return keys, out
