from collections import deque
from collections.abc import Iterable
from threading import RLock
from typing import Any, final

from typing_extensions import disjoint_base

LEGACY: int
PER_THREAD: int
lock: RLock

@final
class Fence:
    def __init__(self, queue: Queue) -> None: ...
    def event(self) -> Any: ...
    def is_signaled(self) -> bool: ...

@final
class Queue:
    native: Any
    handle: int
    serial: int
    def __init__(self, cupy: Any, device: Any, native: Any, alone: bool = False) -> None: ...
    def expect_others(self) -> None: ...
    def fence(self) -> Fence: ...
    def wait(self, fence: Fence) -> None: ...
    def synchronize(self) -> None: ...
    def wait_for_blocks(self, reads: Iterable[Block], writes: Iterable[Block]) -> int: ...
    def note_blocks(self, reads: Iterable[Block], writes: Iterable[Block]) -> int: ...

@final
class MemoryUsage:
    allocated: int
    peak: int
    deferred_frees: deque[tuple[Any, list[Fence], set[int]]]

@disjoint_base
class Block:
    usage: MemoryUsage
    memory: Any
    address: int
    nbytes: int
    home: int
    uses: dict[int, Fence]
    writes: dict[int, Fence]
    lent_to: set[int]
    def __init__(
        self, usage: MemoryUsage, memory: Any, address: int, nbytes: int, home: Queue | None
    ) -> None: ...
    def __del__(self) -> None: ...
