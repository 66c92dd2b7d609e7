"""The allocators' figures and caches, on every device."""

from tensorcore._backend.base import all_backends, backend_of
from tensorcore._core.device import Device, device as as_device


def memory_stats(device: Device | str = "cpu") -> dict[str, int]:
    """A dict of a device's allocator's figures: bytes in use, their peak, and the cache's state."""
    return backend_of(as_device(device)).memory.memory_stats()


def empty_cache() -> None:
    """Returns the allocators' cached blocks to the system, on the host and on each GPU in use."""
    for backend in all_backends():
        backend.empty_cache()
