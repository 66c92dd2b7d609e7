"""Adds rows at positions. They are sorted first, since atomic sums would depend on timing."""

from tensorcore._backend.cuda.delegate import arrays
from tensorcore._backend.cuda.runtime.launch import THREADS, blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import view_of
from tensorcore._backend.cuda.runtime.records import Codec, Kernel
from tensorcore._core.array import Array


def add_at(target: Array, positions: Array, values: Array) -> None:
    order = arrays.call(lambda _, keys: keys.argsort(kind="stable"), [positions], False)
    kernel = Kernel("add_at", {}, {"TARGET": Codec(target.dtype), "VALUES": values.dtype})
    views = (view_of(target).merged(), view_of(values).merged())
    arguments = (*views, positions, order, positions.size, values.size // positions.size)
    launch(kernel, target.device, blocks_for(values.size, THREADS), THREADS, *arguments)
