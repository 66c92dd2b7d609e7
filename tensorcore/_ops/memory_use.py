"""The allocators' figures and caches, on every device."""

from tensorcore._core.deferred import Deferred
from tensorcore._core.device import Device, device as as_device
from tensorcore._cpu import runtime

_cuda_memory = Deferred("tensorcore._cuda.memory")


def memory_stats(device: Device | str = "cpu") -> dict[str, int]:
    """A dict of a device's allocator's figures: bytes in use, their peak, and the cache's state."""
    place = as_device(device)
    stats: dict[str, int] = (
        runtime.memory_stats() if place.type == "cpu" else _cuda_memory.memory_stats(place)
    )
    return stats


def empty_cache() -> None:
    """Returns the allocators' cached blocks to the system, on the host and on each GPU in use."""
    runtime.empty_cache()
    _cuda_memory.empty_cache()
