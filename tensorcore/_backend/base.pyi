from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from typing_extensions import disjoint_base

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.policy.resolve import Stream

@disjoint_base
class Backend:
    def __init__(self, device: Device) -> None: ...
    @property
    def device(self) -> Device: ...

    # Memory and streams
    memory: Backend
    dlpack_type: int
    host_readable: bool
    def usable_devices(self) -> list[Device]: ...
    def require(self) -> int: ...
    def copy_bytes(self, out: Array, source: Array) -> None: ...
    def memory_stats(self) -> dict[str, int]: ...
    def empty_cache(self) -> None: ...
    def synchronize(self, stream: Stream) -> None: ...
    def wait_for_stream(self, stream: Stream, other: Stream) -> None: ...
    def stream_handle(self, stream: Stream) -> int: ...
    def wrap_stream(self, source: object, device: Device | None, or_handle: bool) -> Stream: ...
    def order_export(self, array: Array, stream: object) -> None: ...
    def importing(self, index: int) -> AbstractContextManager[int]: ...
    def adopt(
        self, owner: object, address: int, index: int, stream: int | None
    ) -> tuple[Device, object]: ...
    def index_holding(self, address: int) -> int: ...

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions
    library_flushes_subnormals: bool
    def library_can_share(self, array: Array) -> bool: ...
    def call_library(
        self,
        function: Callable[..., Any],
        arrays: Sequence[Array],
        in_place: bool,
        work: int,
        uses_blas: bool,
    ) -> Any: ...

def backend_of(device: Device) -> Backend: ...
def all_backends() -> list[Backend]: ...
def cuda_backend() -> Backend: ...
