"""Launches fused.cu, which is compiled once for each program, number of axes and alignment."""

import struct
from collections.abc import Sequence
from math import prod
from typing import Any

from tensorcore._backend.cuda.fuse.source import MASK_BITS, Source
from tensorcore._backend.cuda.runtime.launch import (
    FUSED_INPUTS,
    FUSED_OUTPUTS,
    FUSED_WORDS,
    RUN,
    THREADS,
    Record,
    blocks_for,
    ceiling_power,
    launch,
)
from tensorcore._backend.cuda.runtime.layouts import View, view_of
from tensorcore._backend.cuda.runtime.records import Kernel
from tensorcore._backend.plans.fuse import SEGMENT, Kind, Program, Step
from tensorcore._core.device import Device
from tensorcore._dtypes.limits import is_float

_OPERANDS = struct.Struct(f"{FUSED_INPUTS + FUSED_OUTPUTS + FUSED_WORDS}Q")


class Launcher:
    """A `Runner` of plans/fuse.py."""

    def __init__(self, program: Program, device: Device) -> None:
        self.program, self.device, self.source = program, device, Source(program)
        is_stochastic = any(step.kind is Kind.CONVERT for step in self.source.scalars)
        self.is_ordered = program.by_rows or is_stochastic
        self.kernels: dict[tuple[int, int], Kernel] = {}

    def __call__(self, shape: tuple[int, ...], operands: list[Any], first: int) -> None:
        program, source = self.program, self.source
        if 0 in (shape[:-1] if program.by_rows else shape):
            return
        segments = blocks_for(shape[-1], SEGMENT) if program.segmented else 1
        views = [
            view_of(operands[step.operand], (*shape[:-1], segments) if step.per_row else shape)
            for step in source.arrays
        ]
        sizes, strides = self._merged_axes(shape or (1,), views)
        words, packed = [*sizes], 0
        for number, (step, view) in enumerate(zip(source.arrays, views, strict=True)):
            own = [axis[number] for axis in strides]
            words += [view.offset, *own]
            packed |= _is_packed(view, own, step.dtype.bits) << number
        for step in source.scalars:
            words += _words_of(step, operands[step.operand])
        rows, runs = prod(sizes[:-1]), blocks_for(sizes[-1], RUN)
        group = min(ceiling_power(blocks_for(runs, 2)), THREADS) if program.by_rows else 1
        blocks = blocks_for(rows * (segments * group if program.by_rows else runs), THREADS)
        record = _record(views[: source.loads], views[source.loads :], words)
        kernel = self._kernel(len(sizes), packed)
        launch(kernel, self.device, blocks, THREADS, record, rows, first, group.bit_length() - 1)

    def _merged_axes(
        self, shape: tuple[int, ...], views: list[View]
    ) -> tuple[list[int], list[tuple[int, ...]]]:
        """The fewest axes that serve every array, and the arrays' strides along each."""
        axes = list(zip(shape, zip(*(view.strides for view in views), strict=True), strict=True))
        rows = [axes.pop()] if self.program.by_rows else []
        if not self.is_ordered:  # in the order of an output's memory, so that accesses coalesce
            axes.sort(key=lambda axis: -abs(axis[1][-1]))
        merged: list[tuple[int, tuple[int, ...]]] = []
        for size, strides in (axis for axis in axes if axis[0] != 1):
            if merged and merged[-1][1] == tuple(size * stride for stride in strides):
                size *= merged.pop()[0]
            merged.append((size, strides))
        merged = merged + rows or axes[:1]
        return [size for size, _ in merged], [strides for _, strides in merged]

    def _kernel(self, axes: int, packed: int) -> Kernel:
        if (axes, packed) not in self.kernels:
            program, source = self.program, self.source
            static = {
                "AXES": axes,
                "BY_ROWS": program.by_rows,
                "SEGMENT": SEGMENT * program.segmented,
            }
            masks = {
                f"PACKED{low // MASK_BITS}": packed >> low & (1 << MASK_BITS) - 1
                for low in range(0, len(source.arrays), MASK_BITS)
            }
            self.kernels[axes, packed] = Kernel(
                "fused", {**static, "PROGRAM": source.text}, {**source.constants, **masks}
            )
        return self.kernels[axes, packed]


def _is_packed(view: View, strides: Sequence[int], bits: int) -> bool:
    """Whether every whole run is contiguous, and aligned as `load_packed_run` needs."""
    alignment = 8 * min(bits & -bits, 16)
    starts = (8 * view.address + view.offset, *strides[:-1])
    return strides[-1] == bits and not any(start % alignment for start in starts)


def _words_of(step: Step, value: Any) -> Sequence[int]:
    if step.kind is Kind.CONVERT:
        return tuple(value)
    if is_float(step.dtype):
        return struct.unpack("Q", struct.pack("d", float(value)))
    return (value % (1 << step.dtype.bits),)


def _record(inputs: list[View], outputs: list[View], words: list[int]) -> Record:
    """An `Operands` of fused.cu."""
    if len(inputs) > FUSED_INPUTS or len(outputs) > FUSED_OUTPUTS or len(words) > FUSED_WORDS:
        raise ValueError(
            f"a fused function with {len(inputs)} inputs and {len(outputs)} results in one pass "
            "has more tensors and numbers than a CUDA kernel can take; split it in two"
        )
    fields = [view.address for view in inputs] + [0] * (FUSED_INPUTS - len(inputs))
    fields += [view.address for view in outputs] + [0] * (FUSED_OUTPUTS - len(outputs))
    fields += [word % 2**64 for word in words] + [0] * (FUSED_WORDS - len(words))
    reads, writes = ([v.block for v in views if v.block is not None] for views in (inputs, outputs))
    return Record(_OPERANDS.pack(*fields), reads, writes)
