"""Pinned host memory, and the cache of its large blocks."""

from contextlib import nullcontext
from typing import Any

from tensorcore._backend.cuda.runtime.driver import started_gpus
from tensorcore._backend.cuda.runtime.library import OUT_OF_MEMORY

# CuPy's pool rounds up to a power of two, so it serves only up to this size.
POOLED_BYTES = 1 << 20
# Larger sizes keep this many leading bits, so at most a 32nd is wasted.
SIZE_BITS = 6
# Before more is pinned, the cache is cut to this. Pinned memory cannot be swapped out.
CACHED_BYTES = 1 << 30

# CuPy's PinnedMemory by its address, oldest first. Threads take one by an atomic `pop`.
_cache: dict[int, Any] = {}


class _Lease:
    def __init__(self, memory: Any) -> None:
        self.ptr, self._memory, self._cache = memory.ptr, memory, _cache

    def __del__(self) -> None:
        # No lock and no CUDA call: this runs on any thread, in a forked child, and at exit.
        self._cache[self.ptr] = self._memory


def allocate(cupy: Any, nbytes: int, direct: bool) -> Any:
    """An object that owns the memory at its `ptr`."""
    # Pinning needs a context. Any will do, and without one CUDA would start GPU 0.
    place = next(iter(started_gpus().values()), None)
    with nullcontext() if place is None else place.current:
        try:
            return _allocate(cupy, nbytes, direct)
        except MemoryError:
            empty_cache(cupy)
        return _allocate(cupy, nbytes, direct)


def _allocate(cupy: Any, nbytes: int, direct: bool) -> Any:
    runtime = cupy.cuda.runtime
    try:
        if direct:
            return cupy.cuda.PinnedMemory(nbytes, runtime.hostAllocPortable)
        if nbytes <= POOLED_BYTES:
            return cupy.get_default_pinned_memory_pool().malloc(nbytes)
        step = 1 << nbytes.bit_length() - SIZE_BITS
        size = (nbytes + step - 1) // step * step
        return _Lease(_reused(size) or cupy.cuda.PinnedMemory(size, runtime.hostAllocPortable))
    except runtime.CUDARuntimeError as error:
        if error.status != OUT_OF_MEMORY:
            raise
        raise MemoryError(str(error)) from None


def _reused(size: int) -> Any:
    """A cached block of this size, or None once there is room for a new one."""
    cached = _cache.copy()
    for address, memory in cached.items():
        if memory.size == size and _cache.pop(address, None):
            return memory
    excess = sum(memory.size for memory in cached.values()) - CACHED_BYTES
    for address, memory in cached.items():
        if excess > 0:
            _cache.pop(address, None)
            excess -= memory.size
    return None


def empty_cache(cupy: Any) -> None:
    _cache.clear()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
