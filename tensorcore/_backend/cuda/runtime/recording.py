"""Records the launches of one call, so that `replay.pyx` can repeat them on other memory.

The call runs on stand-ins for its arrays. Each has a slot number in place of a block of memory,
and only the last four bits of an address.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar, cast

import numpy

from tensorcore._backend.cuda.runtime.launch import Blocks, Launcher, Record, Step, prepare
from tensorcore._backend.cuda.runtime.layouts import View
from tensorcore._backend.cuda.runtime.memory import address_of
from tensorcore._backend.cuda.runtime.records import (
    CastMode,
    Kernel,
    Overflow,
    RandomBits,
    Rounding,
)
from tensorcore._core.array import Array, placement
from tensorcore._core.buffers import packed_bits, view_of_address
from tensorcore._core.device import Device
from tensorcore._dtypes.descriptor import DType

_A = TypeVar("_A", bound=Array)

# What a run puts into an argument. An address or a variable is added to its first word.
# replay.pyx has the same numbers.
Blank = IntEnum("Blank", "ADDED VALUE RANDOM_BITS", start=0)


class Variable:
    """An int64 that each run supplies. It may be an argument, or the first field of a record."""

    def __init__(self, slot: int) -> None:
        self.slot = slot

    def __index__(self) -> int:
        return 0


class RecordedLaunch(NamedTuple):
    function: Any
    grid: tuple[int, ...]
    threads: int
    arguments: tuple[Any, ...]
    blanks: list[tuple[int, Blank, int]]  # an argument's number, what it lacks, and from which slot


class RecordedCall(NamedTuple):
    step: Step
    places: list[tuple[int, int]]  # each array's slot, and its address from the slot's


class _Lease:
    """A buffer's slot, which is idle again once the planner has dropped each view of the buffer."""

    def __init__(self, slot: int, idle: set[int]) -> None:
        self.slot, self.idle = slot, idle

    def __index__(self) -> int:
        return self.slot

    def __del__(self) -> None:
        self.idle.add(self.slot)


def _slot_of(array: Array) -> int:
    return int(placement(array)[3])


def _is_stand_in(value: Array | None) -> bool:
    """Any other value on the host is a planner's own constant, and stays as it was recorded."""
    return value is not None and isinstance(placement(value)[3], int)


class Recorder(Launcher):
    def __init__(self, slots: int, rounding: int, overflow: int) -> None:
        self.slots = slots
        # Its random bits are a new object, so that they can be told from any others.
        self.cast_mode = CastMode(Rounding(rounding), Overflow(overflow), RandomBits())
        self.launches: list[RecordedLaunch | RecordedCall] = []
        # The bytes, shape and format of each. Their slots follow those of the call's arrays.
        self.buffers: list[tuple[int, int | Sequence[int], DType]] = []
        self.idle: set[int] = set()
        self.reads: set[int] = set()
        self.writes: set[int] = set()

    def new_array(
        self, cls: type[_A], dtype: DType, shape: int | Sequence[int], device: Device
    ) -> _A:
        """A run holds all its buffers at once, so an idle one of about this size is used again."""
        nbytes = (packed_bits(dtype, shape) + 7) // 8
        for slot in sorted(self.idle):
            if nbytes <= self.buffers[slot - self.slots][0] <= 2 * nbytes:
                self.idle.remove(slot)
                break
        else:
            slot = self.slots + len(self.buffers)
            self.buffers.append((nbytes, shape, dtype))
        return view_of_address(cls, 0, dtype, shape, None, device, _Lease(slot, self.idle))

    def call(self, step: Step, *arrays: Array) -> None:
        self.launches.append(RecordedCall(step, [(_slot_of(x), address_of(x)) for x in arrays]))

    def launch(
        self, kernel: Kernel, device: Device, blocks: Blocks, threads: int, *arguments: object
    ) -> None:
        call = prepare(kernel, device, blocks, threads, arguments)
        if call is None:
            return
        packed, blanks = list(call.arguments), []
        for number, value in enumerate(arguments):
            if value is self.cast_mode.random_bits:
                blanks.append((number, Blank.RANDOM_BITS, 0))
            elif isinstance(value, Record):
                raise TypeError(f"the addresses in a record of {kernel.name} cannot be replayed")
            elif isinstance(value, Array | Variable):
                slot = value.slot if isinstance(value, Variable) else _slot_of(value)
                blanks.append((number, Blank.ADDED, slot))
                data = packed[number].tobytes()  # a NumPy scalar cannot be written
                packed[number] = numpy.frombuffer(data, f"V{len(data)}")
            elif isinstance(value, tuple) and isinstance(value[0], Variable):
                blanks.append((number, Blank.ADDED, value[0].slot))
            elif isinstance(value, View) and value.block is not None:
                blanks.append((number, Blank.ADDED, int(value.block)))
            elif isinstance(value, View) and _is_stand_in(value.source):
                blanks.append((number, Blank.VALUE, _slot_of(cast(Array, value.source))))
        self.launches.append(RecordedLaunch(call.function, call.grid, threads, (*packed,), blanks))
        self.reads.update(map(int, call.reads))
        self.writes.update(map(int, call.writes))
