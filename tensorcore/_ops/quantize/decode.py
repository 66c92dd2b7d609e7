"""From codes and scales to floats."""

from collections.abc import Sequence
from math import inf
from typing import Any

from tensorcore._backend.cpu.quantize.decode import dequantize_blocks
from tensorcore._core.array import Array
from tensorcore._core.policy.snapshot import current_policy
from tensorcore._core.views import permuted, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_float
from tensorcore._ops.devices import allocate_shaped, check_same_device, on_gpu
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.quantize import parameters as recipes
from tensorcore._ops.quantize.layout import Parts, block_length, restored, slabs, working_order


def dequantize(q: Any, target: DType) -> Any:
    """The values of a quantized tensor. The result's memory runs along the blocks."""
    _check_target(target)
    order = working_order(q.codes, q.scheme, q.axis)
    codes, scales, points = _in_order(order, q.codes, q.scales, q.zero_points)
    values = allocate_shaped(type(codes), target, codes.shape, codes.device)
    if values.size:
        fill = _fill_on_gpu if on_gpu(values.device) else _fill
        fill(Parts(values, codes, scales, points), q, block_length(codes.shape, q.scheme))
    return restored(values, order)


def dequantize_into(q: Any, tile: Array, corner: Sequence[int]) -> None:
    """Fills a tile on a GPU with the values from the index `corner` on, even inside a block."""
    _check_target(tile.dtype)
    check_same_device(q.codes, tile)
    key = [slice(start, start + size) for start, size in zip(corner, tile.shape, strict=True)]
    codes = subview(q.codes, tuple(key))
    if not on_gpu(tile.device) or codes.shape != tile.shape:
        raise ValueError(f"{q!r} has no tile of shape {tile.shape} at {corner} on a GPU")
    if tile.size == 0:
        return
    block, skipped = q.scheme.block, 0
    if block == "tensor":
        key, block = [], tile.size
    elif block == "row":
        key[q.axis], block = slice(None), tile.shape[q.axis]
    else:
        first, skipped = divmod(corner[q.axis], block)
        key[q.axis] = slice(first, -(-key[q.axis].stop // block))
        block = min(block, skipped + tile.shape[q.axis])
    points = None if q.zero_points is None else subview(q.zero_points, tuple(key))
    order = working_order(codes, q.scheme, q.axis)
    parts = _in_order(order, tile, codes, subview(q.scales, tuple(key)), points)
    _fill_on_gpu(Parts(*parts), q, block, skipped)


def _check_target(target: DType) -> None:
    if not is_float(target) or target.lanes != 1:
        raise TypeError(f"dequantize gives a real float format with one lane, not {target}")


def _in_order(order: Sequence[int], *arrays: Array | None) -> list[Any]:
    return [None if array is None else permuted(array, order) for array in arrays]


def _formats(parts: Parts) -> tuple[DType | None, DType]:
    return None if parts.zero_points is None else parts.zero_points.dtype, parts.values.dtype


def _fill(parts: Parts, q: Any, block: int) -> None:
    points, target = _formats(parts)
    factor = 1.0 if q.tensor_scale is None else to_scalar(q.tensor_scale)
    lanes, how = recipes.decoding(q.scheme, points, factor, target)
    threads = current_policy(parts.codes.device).threads
    for slab in slabs(parts, "codes"):
        dequantize_blocks(*slab, block, lanes, how, threads)


def _fill_on_gpu(parts: Parts, q: Any, block: int, skipped: int = 0) -> None:
    """A tensor scale that came from the data is read by the kernel, so the host need not wait."""
    from tensorcore._backend.cuda.quantize import decode as gpu

    scheme, (points, target) = q.scheme, _formats(parts)
    if scheme.tensor_scale is not True:
        lanes, fields = recipes.decoding(scheme, points, float(scheme.tensor_scale or 1), target)
        how = gpu.Decoding(lanes, **fields)
    elif (least := recipes.least_outer_factor(scheme, points, target)) < inf:
        narrows = target is not recipes.FLOAT32
        how = gpu.Decoding(recipes.FLOAT32, 1, gpu.UNREAD, narrows, q.tensor_scale, least)
    else:
        fields = recipes.wide_decoding(scheme, gpu.UNREAD)
        how = gpu.Decoding(recipes.FLOAT64, **fields, factor=q.tensor_scale)
    gpu.dequantize_blocks(*parts, block, skipped, how)
