"""From codes and scales to floats."""

from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.snapshot import current_policy
from tensorcore._core.views import permuted
from tensorcore._cpu.block_decoding import dequantize_blocks
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_float
from tensorcore._dtypes.schemes import Scheme
from tensorcore._ops.blocks.block_layout import Parts, block_length, restored, slabs, working_order
from tensorcore._ops.blocks.block_recipes import decoding
from tensorcore._ops.devices import allocate_shaped


def dequantize(
    codes: Array,
    scales: Array,
    points: Array | None,
    factor: float,
    scheme: Scheme,
    axis: int,
    target: DType,
) -> Any:
    """The result's memory runs along the blocks."""
    if not is_float(target) or target.lanes != 1:
        raise TypeError(f"dequantize gives a real float format with one lane, not {target}")
    order = working_order(codes, scheme, axis)
    codes, scales = permuted(codes, order), permuted(scales, order)
    points = None if points is None else permuted(points, order)
    values = allocate_shaped(type(codes), target, codes.shape, codes.device)
    if values.size:
        lanes, how = decoding(scheme, None if points is None else points.dtype, factor, target)
        block, threads = block_length(codes.shape, scheme), current_policy(codes.device).threads
        for slab in slabs(Parts(values, codes, scales, points), "codes"):
            dequantize_blocks(*slab, block, lanes, how, threads)
    return restored(values, order)
