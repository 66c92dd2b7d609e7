"""Carrying out one step of a plan: for the whole tensor, or chunk by chunk to the same values."""

from collections.abc import Callable
from math import isfinite, nan
from typing import Any
from zlib import crc32

import tensorcore as tc
from tensorcore._models.accuracy import Accuracy, Reference, largest_finite
from tensorcore._models.chunks import Key, read_chunks, read_values, splits_blocks
from tensorcore._models.recoding import recoded, shared_factor
from tensorcore._models.roles import ModelTensor
from tensorcore._models.targets import Blocks, Cast, Target
from tensorcore._ops.exchange.exporting import native_dtype
from tensorcore._quant.ranges import derived_tensor_scale

ChunkEncoder = Callable[[Key, tc.Tensor], Any]


def encode(
    tensor: ModelTensor, target: Target, saturates: bool, advance: Callable[[int], None]
) -> tuple[Any, Accuracy]:
    """The converted tensor, and what that cost."""
    values, accuracy = read_values(tensor.stored, tensor.blocked_shape), Accuracy()
    result: Any
    if isinstance(target, Blocks) and _is_requantized_in_chunks(tensor, target, values, saturates):
        return _requantize(tensor, target, values, advance)
    if isinstance(target, Blocks):
        result = target.encode(whole_tensor(values, saturates), tensor.axis)
    else:
        result, rng = tc.empty(tensor.blocked_shape, target.dtype), _generator(tensor)
    for key, chunk in read_chunks(tensor.stored, values, tensor.axis, target.tile_rows):
        if isinstance(target, Cast):
            target.encode(chunk, rng, out=result[key])
        accuracy += Reference(chunk).accuracy_of(result[key], target.fitting)
        advance(chunk.size)
    return result.reshape(tensor.shape) if isinstance(target, Cast) else result, accuracy


def whole_tensor(values: Any, saturates: bool) -> tc.Tensor:
    """To saturate, infinities become the largest finite magnitude."""
    whole = tc.asarray(values)
    if saturates and tc.any(tc.isinf(whole)):
        largest = largest_finite(whole)
        whole = tc.nan_to_num(whole, nan=nan, posinf=largest, neginf=-largest)
    return whole


def accuracy_of(
    tensor: ModelTensor, target: Blocks, result: Any, advance: Callable[[int], None]
) -> Accuracy:
    """What it cost, for a tensor that was quantized elsewhere."""
    values, accuracy = read_values(tensor.stored, tensor.blocked_shape), Accuracy()
    for key, chunk in read_chunks(tensor.stored, values, tensor.axis, target.tile_rows):
        accuracy += Reference(chunk).accuracy_of(result[key], target.fitting)
        advance(chunk.size)
    return accuracy


def _is_requantized_in_chunks(
    tensor: ModelTensor, target: Blocks, values: Any, saturates: bool
) -> bool:
    """As floats, a quantized tensor would take several times its size."""
    if not isinstance(values, tc.QuantizedTensor) or not tensor.size or target.scheme.permuted:
        return False
    if splits_blocks(tensor.blocked_shape, tensor.axis, target.scheme):
        return False
    chunks = read_chunks(tensor.stored, values)
    return not (saturates and any(tc.any(tc.isinf(chunk)) for _, chunk in chunks))


def _requantize(
    tensor: ModelTensor, target: Blocks, values: Any, advance: Callable[[int], None]
) -> tuple[Any, Accuracy]:
    encoder, accuracy = chunk_encoder(tensor, target, values), Accuracy()
    layout = target.layout(tensor.blocked_shape, tensor.axis)
    planes = {role: tc.zeros(plane.shape, plane.dtype) for role, plane in layout.planes.items()}
    result: Any = None
    for key, chunk in read_chunks(tensor.stored, values, tensor.axis, target.tile_rows):
        part = encoder(key, chunk)
        if result is None:
            result = layout.assemble(
                planes | {r: p for r, p in part.planes().items() if not p.ndim}
            )
        for role, plane in result[key].planes().items():
            if plane.ndim:
                plane[...] = part.planes()[role]
        accuracy += Reference(chunk).accuracy_of(part, target.fitting)
        advance(chunk.size)
    return result, accuracy


def chunk_encoder(tensor: ModelTensor, target: Target, values: Any) -> ChunkEncoder:
    """A function that gives for each chunk in turn what `encode` gives for that part."""
    if isinstance(target, Cast):
        rng = _generator(tensor)
        return lambda key, chunk: target.encode(chunk, rng)
    scheme, blocks = target.scheme, target
    if splits_blocks(tensor.blocked_shape, tensor.axis, scheme):
        whole = tc.asarray(values)
        if not (isfinite(tc.min(whole)) and isfinite(tc.max(whole))):
            whole = without_specials(whole)
        quantized = target.encode(whole, tensor.axis)
        return lambda key, chunk: quantized[key]
    is_quantized = isinstance(values, tc.QuantizedTensor)
    if is_quantized and scheme.tensor_scale is True and (factor := shared_factor(values, scheme)):
        blocks = Blocks(scheme.replace(tensor_scale=factor), target.name)
    elif scheme.tensor_scale is True:
        chunks = read_chunks(tensor.stored, values)
        largest = max((largest_finite(chunk) for _, chunk in chunks), default=0)
        fixed = scheme.replace(tensor_scale=derived_tensor_scale(scheme, largest))
        blocks = Blocks(fixed, target.name)
    if not is_quantized:
        return lambda key, chunk: blocks.encode(chunk, tensor.axis)
    exact = "float64" if values.scheme.scale is tc.float64 else "float32"

    def requantize(key: Key, chunk: tc.Tensor) -> tc.QuantizedTensor:
        same = recoded(values[key], blocks.scheme, tensor.axis)
        return blocks.encode(chunk.astype(exact), tensor.axis) if same is None else same

    return requantize


def without_specials(values: tc.Tensor) -> Any:
    """NaN would take the finite values of its block with it."""
    return tc.where(tc.isfinite(values), values.astype(native_dtype(values.dtype), copy=False), 0.0)


def _generator(tensor: ModelTensor) -> Any:
    """Seeded by name, so that stochastic rounding does not depend on which tensors are chosen."""
    return tc.random.default_rng(crc32(ascii(tensor.name).encode()))
