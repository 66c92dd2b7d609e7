"""Adds rows at positions. They are sorted first, since atomic sums would depend on timing."""

from tensorcore._backend.cuda.delegate import arrays
from tensorcore._backend.cuda.indexing.gather_scatter import Flat, divisor
from tensorcore._backend.cuda.runtime.launch import THREADS, blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import View, view_of
from tensorcore._backend.cuda.runtime.records import Codec, Kernel
from tensorcore._core.array import Array


def add_at(target: Array, positions: Array, values: Array) -> None:
    order = arrays.call(lambda _, keys: keys.argsort(kind="stable"), [positions], False)
    whole, axes = view_of(values), values.ndim - target.ndim + 1
    entries = whole.with_axes(whole.sizes[:axes], whole.strides[:axes]).merged()
    row = View(0, 0, values.shape[axes:], whole.strides[axes : values.ndim], None).merged()
    views = view_of(target).merged(), entries, row
    flat = Flat(*(len(view.sizes) == 1 for view in views))
    kernel = Kernel(
        "add_at", {}, {"TARGET": Codec(target.dtype), "VALUES": values.dtype, "FLAT": flat}
    )
    arguments = (*views, positions, order, positions.size, divisor(values.size // positions.size))
    launch(kernel, target.device, blocks_for(values.size, THREADS), THREADS, *arguments)
