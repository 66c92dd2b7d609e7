from collections.abc import Sequence
from typing import Any, final
from weakref import ref

from typing_extensions import disjoint_base

from tensorcore._backend.cuda.runtime.current_device import CurrentDevice
from tensorcore._backend.cuda.runtime.streams import Block, MemoryUsage, Queue
from tensorcore._core.device import Device
from tensorcore._core.policy.resolve import Stream

@disjoint_base
class Context:
    cupy: Any
    device: Device
    current: CurrentDevice
    usage: MemoryUsage
    default_queue: Queue
    recordings: dict[object, object]
    queues: dict[ref[Stream], Queue]
    def __init__(
        self, cupy: Any, device: Device, current: CurrentDevice, default_queue: Queue
    ) -> None: ...
    def current_queue(self) -> Queue: ...
    def using(self, reads: Sequence[Block] = ..., writes: Sequence[Block] = ...) -> Using: ...
    def allocator(self, direct: bool) -> Any: ...
    def allocate(self, nbytes: int, direct: bool) -> Block: ...
    def clear(self, block: Block, first: int) -> int: ...

@final
class Using:
    def __enter__(self) -> Any: ...
    def __exit__(self, *error: object) -> None: ...
