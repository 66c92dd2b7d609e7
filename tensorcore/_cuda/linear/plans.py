"""A product's launches, worked out once for its layout and then run on any memory.

Working them out takes longer than a GPU needs for most products.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorcore._core.array import Array, placement
from tensorcore._cuda.driver import Gpu
from tensorcore._cuda.launch import PLANE_BYTES, Record, launch
from tensorcore._cuda.memory import new_array
from tensorcore._cuda.records import Kernel
from tensorcore._dtypes.descriptor import DType

THREADS = 256
# A plan names memory by slot. A factor has four: codes, scales, zero points and tensor scale.
NO_MEMORY, OUT, LEFT, RIGHT, MISFIT, FIRST_BUFFER = 0, 1, 2, 6, 10, 11

_PLANE = f"Q{PLANE_BYTES - 8}s"
_FACTOR, _SINK = struct.Struct(4 * _PLANE), struct.Struct(f"{3 * _PLANE}2q3Q")


class Run(NamedTuple):
    """What differs from one run of a plan to the next. The lists go by slot."""

    gpu: Gpu
    arrays: list[Any]
    addresses: list[int]
    blocks: list[Any]
    noise: Sequence[int]
    sought: int


class Planes(NamedTuple):
    """A `Factor` or a `Sink` of kernels/factors.h, less what each run supplies."""

    slots: tuple[int, ...]
    packed: tuple[bytes, ...]  # each plane, after its address
    part_stride: int | None = None  # of a sink

    def record(self, run: Run) -> Record:
        slots, packed, part_stride = self
        at, blocks = run.addresses, run.blocks
        fields = (at[slots[0]], packed[0], at[slots[1]], packed[1], at[slots[2]], packed[2])
        if part_stride is None:
            data = _FACTOR.pack(*fields, at[slots[3]], packed[3])
        else:
            data = _SINK.pack(*fields, run.sought, part_stride, *run.noise)
        return Record(data, [blocks[slot] for slot in slots if slot])


class _Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    arguments: tuple[Record | Planes | int, ...]  # a number is a buffer's slot

    def __call__(self, run: Run) -> None:
        arguments = [
            x.record(run) if type(x) is Planes else run.arrays[x] if type(x) is int else x
            for x in self.arguments
        ]
        launch(self.kernel, run.gpu.device, self.blocks, THREADS, *arguments)


class Plan:
    def __init__(self, multiprocessors: int) -> None:
        self.multiprocessors = multiprocessors
        self.buffers: list[tuple[DType, int]] = []
        self.steps: list[Any] = []  # each is called with the run

    def add_buffer(self, dtype: DType, size: int) -> int:
        """Gives its slot. It starts on 16 bytes."""
        self.buffers.append((dtype, size))
        return FIRST_BUFFER + len(self.buffers) - 1

    def add_launch(self, kernel: Kernel, blocks: int, *arguments: Record | Planes | int) -> None:
        self.steps.append(_Launch(kernel, blocks, arguments))

    def __call__(self, run: Run) -> None:
        for slot, (dtype, size) in enumerate(self.buffers, FIRST_BUFFER):
            buffer = new_array(Array, dtype, size, run.gpu.device)
            address, _, _, block = placement(buffer)
            run.arrays[slot:], run.addresses[slot:], run.blocks[slot:] = (
                [buffer],
                [address],
                [block],
            )
        for step in self.steps:
            step(run)
