"""A matmul's launches, planned once for its layout and then run on any memory.

Planning takes longer than a GPU needs for most matmuls.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from tensorcore._backend.cuda.runtime.driver import Gpu
from tensorcore._backend.cuda.runtime.launch import (
    PLANE_STARTS,
    PLANES_END,
    READ_PLANES,
    THREADS,
    Record,
    launch,
)
from tensorcore._backend.cuda.runtime.memory import new_array
from tensorcore._backend.cuda.runtime.records import Kernel
from tensorcore._core.array import Array, placement
from tensorcore._dtypes.descriptor import DType

# A plan names memory by slot. An operand has seven, one for each plane of `Operand` in operands.h.
NO_MEMORY, OUT, LHS, RHS, OVERFLOWED, FIRST_BUFFER = 0, 1, 2, 9, 16, 17

_ADDRESSES = numpy.array(PLANE_STARTS)
_SOUGHT_AND_RANDOM_BITS = slice(PLANES_END, PLANES_END + 4)


class Run(NamedTuple):
    """What differs from one run of a plan to the next. The lists go by slot."""

    gpu: Gpu
    arrays: list[Any]
    addresses: list[int]
    blocks: list[Any]
    sought_and_random_bits: tuple[int, ...]  # see `Epilogue` in operands.h


class Template:
    """A `Problem` of operands.h, less what each run supplies."""

    def __init__(self, words: NDArray[numpy.uint64], slots: Sequence[int]) -> None:
        self.words, self.slots = words, slots
        self.reads = [slot for slot in slots[:READ_PLANES] if slot != NO_MEMORY]
        self.writes = [slot for slot in slots[READ_PLANES:] if slot != NO_MEMORY]

    def record(self, run: Run) -> Record:
        words, block_at = self.words.copy(), run.blocks.__getitem__
        words[_ADDRESSES] = list(map(run.addresses.__getitem__, self.slots))
        words[_SOUGHT_AND_RANDOM_BITS] = run.sought_and_random_bits
        return Record(words, list(map(block_at, self.reads)), list(map(block_at, self.writes)))


class _Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    problem: Template
    window: Record | None
    buffer: int

    def __call__(self, run: Run) -> None:
        kernel, blocks, problem, window, buffer = self
        others = [window] * (window is not None) + [run.arrays[buffer]] * (buffer != NO_MEMORY)
        launch(kernel, run.gpu.device, blocks, THREADS, problem.record(run), *others)


class LaunchPlan:
    def __init__(self, multiprocessors: int) -> None:
        self.multiprocessors = multiprocessors
        self.buffers: list[tuple[DType, int]] = []
        self.steps: list[Any] = []  # each is called with the run

    def add_buffer(self, dtype: DType, size: int) -> int:
        """Gives its slot. It starts on 16 bytes."""
        self.buffers.append((dtype, size))
        return FIRST_BUFFER + len(self.buffers) - 1

    def add_launch(
        self,
        kernel: Kernel,
        blocks: int,
        problem: Template,
        window: Record | None = None,
        buffer: int = NO_MEMORY,
    ) -> None:
        self.steps.append(_Launch(kernel, blocks, problem, window, buffer))

    def __call__(self, run: Run) -> None:
        for slot, (dtype, size) in enumerate(self.buffers, FIRST_BUFFER):
            buffer = new_array(Array, dtype, size, run.gpu.device)
            address, _, _, block = placement(buffer)
            run.arrays[slot:] = [buffer]
            run.addresses[slot:], run.blocks[slot:] = [address], [block]
        for step in self.steps:
            step(run)
