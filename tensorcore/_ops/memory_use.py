"""The allocators' figures and caches, on every device."""

from tensorcore._backend.cpu import runtime
from tensorcore._core.device import Device, device as as_device


def memory_stats(device: Device | str = "cpu") -> dict[str, int]:
    """A dict of a device's allocator's figures: bytes in use, their peak, and the cache's state."""
    place = as_device(device)
    if place.type == "cpu":
        return runtime.memory_stats()
    from tensorcore._backend.cuda.runtime import memory

    return memory.memory_stats(place)


def empty_cache() -> None:
    """Returns the allocators' cached blocks to the system, on the host and on each GPU in use."""
    from tensorcore._backend.cuda.runtime import memory

    runtime.empty_cache()
    memory.empty_cache()
