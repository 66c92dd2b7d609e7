"""Records the launches of one call, so that `replay.pyx` can repeat them on other memory.

The call runs on stand-ins for its arrays. Each has a slot number in place of a block of memory,
and only the last four bits of an address.
"""

from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

import numpy

from tensorcore._backend.cuda.runtime.launch import Blocks, Launcher, prepare
from tensorcore._backend.cuda.runtime.layouts import View
from tensorcore._backend.cuda.runtime.records import (
    CastMode,
    Kernel,
    Overflow,
    RandomBits,
    Rounding,
)
from tensorcore._core.array import Array, placement
from tensorcore._core.buffers import view_of_address
from tensorcore._core.device import Device
from tensorcore._dtypes.descriptor import DType

_A = TypeVar("_A", bound=Array)

# What a run puts into an argument. replay.pyx has the same numbers.
Blank = IntEnum("Blank", "ADDRESS VALUE RANDOM_BITS", start=0)


class RecordedLaunch(NamedTuple):
    function: Any
    grid: tuple[int, ...]
    threads: int
    arguments: tuple[Any, ...]
    blanks: list[tuple[int, Blank, int]]  # an argument's number, what it lacks, and from which slot


class Recorder(Launcher):
    def __init__(self, slots: int, rounding: int, overflow: int) -> None:
        self.slots = slots
        # Its random bits are a new object, so that they can be told from any others.
        self.cast_mode = CastMode(Rounding(rounding), Overflow(overflow), RandomBits())
        self.launches: list[RecordedLaunch] = []
        self.buffers: list[Array] = []  # their slots follow those of the call's arrays
        self.reads: set[int] = set()
        self.writes: set[int] = set()

    def new_array(self, cls: type[_A], dtype: DType, size: int, device: Device) -> _A:
        buffer = view_of_address(cls, 0, dtype, size, None, device, self.slots + len(self.buffers))
        self.buffers.append(buffer)
        return buffer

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
            elif isinstance(value, Array):
                blanks.append((number, Blank.ADDRESS, placement(value)[3]))
                packed[number] = numpy.frombuffer(packed[number].tobytes(), "V8")
            elif isinstance(value, View) and value.block is not None:
                blanks.append((number, Blank.ADDRESS, value.block))
            elif isinstance(value, View) and value.source is not None:
                blanks.append((number, Blank.VALUE, placement(value.source)[3]))
        self.launches.append(RecordedLaunch(call.function, call.grid, threads, (*packed,), blanks))
        self.reads.update(call.reads)
        self.writes.update(call.writes)
