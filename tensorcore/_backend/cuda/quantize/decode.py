"""Blocks along the last axis, as blocks.h sees them, and dequantizing."""

from enum import IntEnum
from functools import lru_cache
from math import inf, nan
from typing import NamedTuple

import numpy

from tensorcore._backend.cuda.runtime import memory
from tensorcore._backend.cuda.runtime.launch import RUN, THREADS, blocks_for, launch
from tensorcore._backend.cuda.runtime.layouts import View, by_value, view_of
from tensorcore._backend.cuda.runtime.records import Kernel
from tensorcore._backend.plans import dequantize as plans
from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_numpy
from tensorcore._core.device import Device
from tensorcore._core.encoded import BlockView
from tensorcore._core.views import memory_order
from tensorcore._quant.ranges import FLOAT32, FLOAT64
from tensorcore._quant.schemes import Scheme

OddProduct = IntEnum("OddProduct", "NEITHER BY_SCALE BY_OUTER", start=0)
UNREAD = nan  # stands for the tensor scale that the kernel will load
USUAL_BLOCKS = (16, 32, 64, 128, 256)


class Blocking(NamedTuple):
    size: int
    length: int
    block: int
    per_row: int
    blocks: int
    skipped: int
    across: int
    chunks: int = 1

    @property
    def is_aligned(self) -> bool:
        """Whether each run lies in one block."""
        return (self.length | self.block | self.skipped) % RUN == 0

    def constants(self, packed: bool) -> dict[str, object]:
        """The constants of blocks.h. Only the usual lengths of block get a kernel of their own."""
        is_one_row = self.length == self.size and not (self.skipped or self.across)
        is_regular = is_one_row and self.block in USUAL_BLOCKS and self.size % self.block == 0
        return {
            "ALIGNED": self.is_aligned,
            "PACKED": self.is_aligned and packed,
            "REGULAR_BLOCK": self.block if is_regular else 0,
        }

    def split(self, chunk_length: int) -> "Blocking":
        return self._replace(chunks=blocks_for(self.block, chunk_length))


def runs_across_memory(array: Array) -> bool:
    """Whether a step to the next row is shorter than a step along one."""
    fastest = memory_order(array)[-1]
    return fastest != array.ndim - 1 and array.shape[fastest] >= RUN


def blocking_of(array: Array, block: int, across: bool, skipped: int = 0) -> Blocking:
    """`block` reaches the end of a row at most, unless it is the size of the whole array."""
    size, length = array.size, array.shape[-1]
    # One long row spares the kernels a division.
    if block > skipped + length or not (across or skipped or length % block):
        length, across = size, False
    rows, per_row = size // length, blocks_for(skipped + length, block)
    return Blocking(size, length, block, per_row, rows * per_row, skipped, rows * across)


def merged_view(array: Array | None) -> View:
    return by_value(0) if array is None else view_of(array).merged()


def dequantize(values: Array, view: BlockView, scheme: Scheme, skipped: int) -> None:
    """The kernel reads a tensor scale that came from the data, so the host need not wait."""
    if scheme.is_affine:
        _dequantize_affine(values, view)
        return
    codes, scales, points, tensor_scale = (
        view.codes,
        view.scales,
        view.zero_points,
        view.tensor_scale,
    )
    assert scales is not None
    formats, least = (scheme, None if points is None else points.dtype), 0.0
    if tensor_scale is None:
        compute, how = plans.plan_decoding(*formats, view.fixed_scale, values.dtype)
    elif (least := plans.least_outer_scale(*formats, values.dtype)) < inf:
        compute, how = FLOAT32, {"inner": 1, "outer": UNREAD, "to_odd": values.dtype is not FLOAT32}
    else:
        compute, how, least = FLOAT64, plans.float64_decoding(scheme, UNREAD), 0.0
    inner, outer = how["inner"], how["outer"]
    across = runs_across_memory(codes) or runs_across_memory(values)
    blocking = blocking_of(codes, view.block, across, skipped)
    out, source, *per_block = map(merged_view, (values, codes, scales, points, tensor_scale))
    packed = out.is_aligned_row(values.dtype.bits) and source.is_aligned_row(codes.dtype.bits)
    last_product = OddProduct.BY_SCALE if outer == 1 else OddProduct.BY_OUTER
    constants = {
        "ELEMENT": codes.dtype,
        "SCALE": scales.dtype,
        "POINT": (scales if points is None else points).dtype,
        "TENSOR_SCALE": (scales if tensor_scale is None else tensor_scale).dtype,
        "TARGET": values.dtype,
        "HAS_POINTS": points is not None,
        "READS_SCALE": tensor_scale is not None,
        "HAS_OUTER": outer != 1,
        "IN_FLOAT32": compute.bits == 32,
        "TO_ODD": last_product if how["to_odd"] else OddProduct.NEITHER,
        **blocking.constants(packed),
    }
    arguments = (out, source, *per_block, blocking, inner, outer, least)
    grid = blocks_for(values.size, THREADS * RUN)
    launch(Kernel("dequantize", {}, constants), values.device, grid, THREADS, *arguments)


@lru_cache(64)
def codebook_on(device: Device, codebook: tuple[float, ...]) -> Array:
    """A codebook in float32. It is uploaded once, since an upload takes longer than a launch."""
    return memory.upload(view_of_numpy(Array, numpy.array(codebook, numpy.float32)), device)


def _dequantize_affine(values: Array, view: BlockView) -> None:
    codes, scales, supers = view.codes, view.scales, view.super_scales
    assert scales is not None
    codebook = None if view.codebook is None else codebook_on(values.device, view.codebook)
    across = runs_across_memory(codes) or runs_across_memory(values)
    blocking = blocking_of(codes, view.block, across)
    planes = (values, codes, scales, supers, view.offsets, view.super_offsets)
    out, source, *per_block = map(merged_view, planes)
    packed = out.is_aligned_row(values.dtype.bits) and source.is_aligned_row(codes.dtype.bits)
    constants = {
        "ELEMENT": codes.dtype,
        "SCALE": scales.dtype,
        "SUPER_SCALE": (scales if supers is None else supers).dtype,
        "TARGET": values.dtype,
        "HAS_CODEBOOK": codebook is not None,
        "HAS_OFFSETS": view.offsets is not None,
        "HAS_SUPERS": supers is not None,
        **blocking.constants(packed),
    }
    per_row, supers_per_row = scales.shape[-1], 1 if supers is None else supers.shape[-1]
    per_super = per_row if supers_per_row == 1 else view.super_block // view.block
    # With whole super-blocks, one long row spares the kernel a division.
    counts = (scales.size if per_row % per_super == 0 else per_row, per_super, supers_per_row)
    arguments = (out, source, *per_block, codebook, blocking, *counts)
    grid = blocks_for(values.size, THREADS * RUN)
    launch(Kernel("dequantize_affine", {}, constants), values.device, grid, THREADS, *arguments)
