"""Carrying out one step of a plan: for the whole tensor, or chunk by chunk to the same values."""

from collections.abc import Callable, Iterable
from math import inf, isfinite, nan
from typing import Any
from zlib import crc32

import tensorcore as tc
from tensorcore._models.accuracy import Accuracy, Reference, largest_finite
from tensorcore._models.chunks import Key, read_chunks, read_values, splits_blocks
from tensorcore._models.recoding import fits_exactly, recoded, shared_factor
from tensorcore._models.roles import ModelTensor
from tensorcore._models.targets import Blocks, Cast, Target
from tensorcore._ops.exchange.exporting import native_dtype
from tensorcore._ops.quantize.regrouping import varied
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
    if not isinstance(values, tc.QuantizedTensor) or not tensor.size:
        return False
    if splits_blocks(tensor.blocked_shape, tensor.axis, target.scheme):
        return _deciding_extremes(tensor, target.scheme, values) is not None
    chunks = read_chunks(tensor.stored, values)
    return not (saturates and any(tc.any(tc.isinf(chunk)) for _, chunk in chunks))


def _requantize(
    tensor: ModelTensor, target: Blocks, values: Any, advance: Callable[[int], None]
) -> tuple[Any, Accuracy]:
    encoder, accuracy = chunk_encoder(tensor, target, values), Accuracy()
    layout = _in_order(target).layout(tensor.blocked_shape, tensor.axis)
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
    if target.scheme.permuted:
        order = tc.arange(result.shape[tensor.axis], dtype="int32")
        planes = result.planes() | {"permutation": order}
        result = tc.QuantizedTensor(**planes, scheme=target.scheme, axis=tensor.axis)
    return result, accuracy


def _in_order(target: Blocks) -> Blocks:
    """`tc.quantize` leaves the columns of a permuted scheme where they are."""
    return Blocks(varied(target.scheme, permuted=False), target.name)


def chunk_encoder(tensor: ModelTensor, target: Target, values: Any) -> ChunkEncoder:
    """A function that gives for each chunk in turn what `encode` gives for that part."""
    if isinstance(target, Cast):
        rng = _generator(tensor)
        return lambda key, chunk: target.encode(chunk, rng)
    blocks = _in_order(target)
    is_split = splits_blocks(tensor.blocked_shape, tensor.axis, blocks.scheme)
    extremes = _deciding_extremes(tensor, blocks.scheme, values) if is_split else None
    if is_split and extremes is None:
        whole = tc.asarray(values)
        if not (isfinite(tc.min(whole)) and isfinite(tc.max(whole))):
            whole = without_specials(whole)
        quantized = blocks.encode(whole, tensor.axis)
        return lambda key, chunk: quantized[key]
    if isinstance(values, tc.QuantizedTensor):
        return _requantizer(tensor, blocks, values, extremes)
    blocks = _with_tensor_scale(blocks, (chunk for _, chunk in read_chunks(tensor.stored, values)))
    return lambda key, chunk: blocks.encode(chunk, tensor.axis)


def _requantizer(
    tensor: ModelTensor, target: Blocks, values: tc.QuantizedTensor, extremes: list[float] | None
) -> ChunkEncoder:
    """Keeps codes and scales where they carry over. `extremes` decide a scale that chunks share."""
    wide = tc.float64 if values.scheme.scale is tc.float64 else tc.float32
    # Under one scale, all chunks keep their codes or none does.
    if extremes is not None and not fits_exactly(tensor, target.scheme):
        ends = tc.asarray(extremes, dtype=wide)
        return lambda key, chunk: _encode_between(target, chunk.astype(wide), ends, tensor.axis)
    if target.scheme.tensor_scale is True and (factor := shared_factor(values, target.scheme)):
        target = Blocks(target.scheme.replace(tensor_scale=factor), target.name)
    chunks = read_chunks(tensor.stored, values)
    target = _with_tensor_scale(target, (chunk.astype(wide) for _, chunk in chunks))

    def requantize(key: Key, chunk: tc.Tensor) -> tc.QuantizedTensor:
        same = recoded(values[key], target.scheme, tensor.axis)
        return target.encode(chunk.astype(wide), tensor.axis) if same is None else same

    return requantize


def _with_tensor_scale(target: Blocks, chunks: Iterable[tc.Tensor]) -> Blocks:
    """Fixes the tensor scale that the whole tensor would derive."""
    if target.scheme.tensor_scale is not True:
        return target
    factor = derived_tensor_scale(target.scheme, max(map(largest_finite, chunks), default=0))
    return Blocks(target.scheme.replace(tensor_scale=factor), target.name)


def _deciding_extremes(tensor: ModelTensor, scheme: tc.Scheme, values: Any) -> list[float] | None:
    """A quantized tensor's least and greatest values, if they alone decide its one scale."""
    is_one_block = scheme.block == "tensor" and scheme.scale_rule != "search"
    if not (is_one_block and isinstance(values, tc.QuantizedTensor)):
        return None
    least, greatest = inf, -inf
    for _, chunk in read_chunks(tensor.stored, values):
        low, high = float(tc.min(chunk)), float(tc.max(chunk))
        if not (isfinite(low) and isfinite(high)):
            return None
        least, greatest = min(least, low), max(greatest, high)
    return [least, greatest]


def _encode_between(
    target: Blocks, chunk: tc.Tensor, extremes: tc.Tensor, axis: int
) -> tc.QuantizedTensor:
    """With the tensor's extremes beside it, a chunk gets the tensor's scale."""
    planes = target.encode(tc.concat([chunk.reshape(-1), extremes])).planes()
    codes = planes.pop("codes")[: chunk.size].reshape(chunk.shape)
    shared: dict[str, Any] = {
        role: plane.reshape((1,) * chunk.ndim) if plane.ndim else plane
        for role, plane in planes.items()
    }
    return tc.QuantizedTensor(codes, **shared, scheme=target.scheme, axis=axis)


def without_specials(values: tc.Tensor) -> Any:
    """NaN would take the finite values of its block with it."""
    return tc.where(tc.isfinite(values), values.astype(native_dtype(values.dtype), copy=False), 0.0)


def _generator(tensor: ModelTensor) -> Any:
    """Seeded by name, so that stochastic rounding does not depend on which tensors are chosen."""
    return tc.random.default_rng(crc32(ascii(tensor.name).encode()))
