from typing_extensions import disjoint_base

from tensorcore._core.device import Device

@disjoint_base
class Backend:
    def __init__(self, device: Device) -> None: ...
    @property
    def device(self) -> Device: ...

    # Memory and streams

    # Casts and elementwise operations

    def map_chunk_multiple(self) -> int: ...

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions

def backend_of(device: Device) -> Backend: ...
