"""Moving quantized values to another scheme that holds them exactly, with no new rounding."""

from typing import Any

import numpy
from numpy.typing import NDArray

import tensorcore as tc
from tensorcore._dtypes.limits import is_integer
from tensorcore._models.chunks import chunk_keys, read_values
from tensorcore._models.roles import ModelTensor


def fits_exactly(tensor: ModelTensor, scheme: tc.Scheme) -> bool:
    """Whether `recoded` takes every chunk of the tensor."""
    values = read_values(tensor.stored, tensor.blocked_shape)
    if scheme.tensor_scale is True and isinstance(values, tc.QuantizedTensor):
        scheme = scheme.replace(tensor_scale=shared_factor(values, scheme) or 1.0)
    keys = chunk_keys(values.shape, tensor.axis)
    fits = all(recoded(values[key], scheme, tensor.axis) is not None for key in keys)
    tensor.stored.release()
    return fits


def shared_factor(q: tc.QuantizedTensor, scheme: tc.Scheme) -> float | None:
    """The tensor scale under which `scheme` can keep q's codes and scales, if it can."""
    own = q.scheme
    if not own.is_simple or own.zero_point or scheme.zero_point:
        return None
    if (own.element, own.block, own.scale) != (scheme.element, scheme.block, scheme.scale):
        return None
    factor = 1.0 if q.tensor_scale is None else float(q.tensor_scale)
    return factor if 0 < factor < numpy.inf else None


@numpy.errstate(all="ignore")
def recoded(q: object, scheme: tc.Scheme, axis: int) -> tc.QuantizedTensor | None:
    """q's values in `scheme`, or None if its codes and scales do not carry over."""
    if not (isinstance(q, tc.QuantizedTensor) and q.axis == axis and _may_fit(q.scheme, scheme)):
        return None
    own, planes = q.scheme, q.planes()
    shape = next(plane for plane in scheme.planes if plane.role == "scales").shape(q.shape, axis)

    def per_block(role: str, default: float) -> Any:
        """The plane, with an entry for each of the new blocks."""
        if role not in planes:
            return default
        entries = _wide(planes[role])
        length = own.super_block if role.startswith("super") else own.block
        if entries.ndim and isinstance(length, int) and isinstance(scheme.block, int):
            entries = entries.take(numpy.arange(shape[axis]) * scheme.block // length, axis)
        return numpy.broadcast_to(entries, shape)

    factor = per_block("tensor_scale", 1) / (scheme.tensor_scale or 1)
    scales = per_block("scales", 1) * per_block("super_scales", 1) * factor
    new = {"scales": _stored(scales, scheme.scale_format)}
    if not numpy.array_equal(_wide(new["scales"]), scales):
        return None
    codes, zeros = _wide(q.codes), per_block("zero_points", 0)
    if is_integer(scheme.element) and (scheme.zero_point or scheme.offset):
        shift = tc.iinfo(scheme.element).min - tc.iinfo(own.element).min
        codes, zeros = codes + shift, zeros + shift
    elif own.zero_point and not scheme.zero_point:
        length = scheme.block if isinstance(scheme.block, int) else q.shape[axis]
        codes = codes - zeros.take(numpy.arange(q.shape[axis]) // length, axis)
    new["codes"] = _stored(codes, scheme.element)
    offsets = per_block("offsets", 0) * per_block("super_offsets", 1) - zeros * scales
    for plane in scheme.planes:
        if plane.role in ("offsets", "zero_points"):
            entries = offsets if plane.role == "offsets" else zeros
            new[plane.role] = _stored(numpy.broadcast_to(entries, shape), plane.dtype)
    result = tc.QuantizedTensor(**new, scheme=scheme, axis=axis)
    return result if tc.all(result.dequantize() == q.dequantize()) else None


def _may_fit(own: tc.Scheme, new: tc.Scheme) -> bool:
    if any(each.permuted or each.block_rows > 1 or each.flat_scales for each in (own, new)):
        return False
    if new.super_block or new.tensor_scale is True or own.codebook != new.codebook:
        return False
    if own.element.bits > new.element.bits or is_integer(own.element) != is_integer(new.element):
        return False
    if isinstance(own.block, int):
        return isinstance(new.block, int) and own.block % new.block == 0
    return own.block == "tensor" or new.block != "tensor"


def _wide(plane: Any) -> NDArray[Any]:
    wide: NDArray[Any] = plane.astype("float64").numpy()
    return wide


def _stored(values: NDArray[Any], format: tc.DType) -> Any:
    return tc.asarray(values).astype(format, rounding="nearest_even", overflow="saturate")
