from typing_extensions import disjoint_base

from tensorcore._core.device import Device

@disjoint_base
class Backend:
    def __init__(self, device: Device) -> None: ...
    @property
    def device(self) -> Device: ...

    # Memory and streams

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products
    def matmul(self, plan: object) -> tuple[int, float] | None: ...
    def prefers_real_gemv(self) -> bool: ...
    def host_reads_wait(self) -> bool: ...

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions

def backend_of(device: Device) -> Backend: ...
