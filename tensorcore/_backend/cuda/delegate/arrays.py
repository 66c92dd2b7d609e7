"""Cold functions, through CuPy's array functions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy

from tensorcore._backend.cuda.delegate.linear_algebra import LinearAlgebra
from tensorcore._backend.cuda.runtime.driver import Gpu, gpu
from tensorcore._backend.cuda.runtime.memory import address_of, block_of
from tensorcore._backend.cuda.runtime.streams import Block
from tensorcore._core.array import Array, placement
from tensorcore._core.buffers import view_of_address
from tensorcore._core.policy.resolve import allocates_directly
from tensorcore._dtypes.registry import dtype

_A = TypeVar("_A", bound=Array)


class _Library:
    def __init__(self, cupy: Any) -> None:
        self._cupy, self.linalg = cupy, LinearAlgebra(cupy)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cupy, name)


def is_aligned(array: Array) -> bool:
    """CuPy loads each element whole."""
    address, offset, strides, _ = placement(array)
    return not any(bits % array.dtype.bits for bits in (address * 8 + offset, *strides))


def _cupy_view(place: Gpu, array: Array) -> Any:
    cuda, first = place.cupy.cuda, address_of(array) if array.size else 0
    memory = cuda.UnownedMemory(first, array.nbytes, array, array.device.index)
    strides = tuple(bits // 8 for bits in placement(array)[2])
    pointer = cuda.MemoryPointer(memory, 0)
    return place.cupy.ndarray(array.shape, numpy.dtype(array.dtype.name), pointer, strides)


def call(function: Callable[..., Any], arrays: Sequence[_A], in_place: bool) -> Any:
    """`function(cupy, *views)`, for aligned arrays in NumPy's own formats."""
    cls, device = type(arrays[0]), arrays[0].device
    place = gpu(device)
    blocks = [block_of(array) for array in arrays]
    allocator = place.cupy.cuda.using_allocator(place.allocator(allocates_directly(device)))
    written = blocks[:1] if in_place else []

    def adopted(part: Any) -> _A:
        part = place.cupy.asarray(part)
        block = viewed.get(id(part.data.mem))
        if block is None:
            block = Block(place.usage, part, part.data.ptr, part.nbytes, place.current_queue())
            written.append(viewed.setdefault(id(part.data.mem), block))
        strides = [8 * step for step in part.strides]
        format = dtype(part.dtype)
        return view_of_address(cls, part.data.ptr, format, part.shape, strides, device, block)

    with place.using(blocks, written), allocator:
        views = [_cupy_view(place, array) for array in arrays]
        viewed = {id(view.data.mem): block for view, block in zip(views, blocks, strict=True)}
        result = function(_Library(place.cupy), *views)
        return tuple(map(adopted, result)) if isinstance(result, tuple) else adopted(result)
