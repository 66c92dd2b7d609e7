"""From quantized matrices to the entries and the config of compressed-tensors."""

from collections.abc import Iterable, Mapping
from math import frexp, inf
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.device import device
from tensorcore._core.views import reinterpreted
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import holds, iinfo, is_integer
from tensorcore._io.file_errors import quoted
from tensorcore._io.layouts import Layout, QuantizedLayout, layout_of
from tensorcore._io.weights.compressed_tensors import FLOAT_ELEMENTS, reciprocal
from tensorcore._io.weights.layers import (
    BYTE,
    E2M1,
    E4M3,
    E8M0,
    FLOAT32,
    FLOATS,
    INT8,
    INT32,
    Shape,
    scales_shape,
)
from tensorcore._io.weights.packing import (
    allocated,
    flip_sign_bits,
    host_array,
    signed,
    swapped,
    to_words,
    transposed,
    word_count,
)
from tensorcore._ops.cast.convert import cast_into, copied, reshape
from tensorcore._ops.exchange.exporting import to_native, to_scalar
from tensorcore._ops.quantize.quantized import QuantizedTensor
from tensorcore._ops.quantize.regrouping import with_float_scales
from tensorcore._quant.schemes import Scheme

_INTEGERS, _FP8, _NVFP4 = "pack-quantized", "naive-quantized", "nvfp4-pack-quantized"
_MX = {4: "mxfp4-pack-quantized", 6: "mxfp6-pack-quantized", 8: "mxfp8-quantized"}


def refusal(scheme: Scheme, shape: Shape | None = None) -> str | None:
    """Why the layout cannot hold this scheme, or a matrix of that shape in it. None if it can."""
    for has, what in (
        (scheme.codebook, "codebooks"),
        (scheme.offset, "offsets, only integer zero points"),
        (scheme.permuted, "permuted columns"),
    ):
        if has:
            return f"compressed-tensors has no {what}"
    if _format(scheme) is None:
        return (
            "compressed-tensors holds nvfp4, mxfp4, mxfp6_e2m3 and mxfp8_e4m3, and integers of "
            "up to 8 bits or e4m3fn under scales that fit float32"
        )
    if shape is not None and (len(shape) != 2 or 0 in shape):
        return f"compressed-tensors quantizes matrices, and the shape is {shape}"
    if shape is not None and isinstance(scheme.block, int) and shape[1] % scheme.block:
        return f"compressed-tensors needs whole groups of {scheme.block}, and a row has {shape[1]}"
    return None


def entry_layouts(module: str, layout: QuantizedLayout) -> dict[str, Layout]:
    """What `entries` will give, for a header that is written before any value is known."""
    scheme, shape = layout.scheme, layout.shape
    why = refusal(scheme, shape) if layout.axis == 1 else "its blocks must run along the inputs"
    if why:
        raise ValueError(f"{quoted(module)} cannot be written in {scheme}: {why}")
    format, bits, (rows, columns) = _format(scheme), scheme.element.bits, shape
    per_block = (1,) if scheme.block == "tensor" else scales_shape(scheme, shape)
    if format == _INTEGERS:
        layouts = {"weight_packed": Layout(INT32, (rows, word_count(columns, bits)))}
        layouts["weight_shape"] = Layout(signed(64), (2,))
    elif bits == 8:
        layouts = {"weight": Layout(E4M3, shape)}
    else:
        layouts = {"weight_packed": Layout(BYTE, (rows, columns * bits // 8))}
    layouts["weight_scale"] = Layout(_scale_format(scheme), per_block)
    if format == _NVFP4:
        layouts["weight_global_scale"] = Layout(FLOAT32, (1,))
    if _is_asymmetric(scheme):
        points = Layout(INT8 if format == _INTEGERS else E4M3, per_block)
        if format == _INTEGERS and scheme.block != "tensor" and scheme.block_rows == 1:
            points = Layout(INT32, (word_count(rows, bits), per_block[1]))
        layouts["weight_zero_point"] = points
    return {f"{module}.{ending}": each for ending, each in layouts.items()}


def entries(module: str, q: QuantizedTensor) -> dict[str, Array]:
    """The module's entries, on the host. Raises `ValueError` where a value would change.

    The exception is nvfp4's tensor scale, whose reciprocal is stored and so rounds to float32.
    """
    layout = layout_of(q)
    assert isinstance(layout, QuantizedLayout)
    layouts = entry_layouts(module, layout)
    q = q.to_device(device("cpu"))
    makers = {
        "weight": _codes,
        "weight_packed": _codes,
        "weight_shape": lambda q, _: host_array(numpy.array(q.shape, numpy.int64)),
        "weight_scale": _scales,
        "weight_global_scale": _global_scale,
        "weight_zero_point": _zero_points,
    }
    return {name: makers[name.rpartition(".")[2]](q, each) for name, each in layouts.items()}


def quantization_config(
    schemes: Mapping[str, Scheme], ignore: Iterable[str] = ()
) -> dict[str, Any]:
    """config.json's `quantization_config`. `schemes` has each quantized module's, by its name."""
    modules: dict[Scheme, list[str]] = {}
    for module, scheme in schemes.items():
        modules.setdefault(scheme, []).append(module)
    groups: list[dict[str, Any]] = []
    for scheme, names in modules.items():
        if why := refusal(scheme):
            raise ValueError(f"{quoted(names[0])} cannot be written in {scheme}: {why}")
        # The class "Linear" as a target would miss embeddings, and take in a tied output layer.
        groups.append({"targets": names, "format": _format(scheme), "weights": _weights(scheme)})
    formats = {group["format"] for group in groups} or {"dense"}
    return {
        "quant_method": "compressed-tensors",
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        "config_groups": {f"group_{number}": group for number, group in enumerate(groups)},
        "ignore": list(ignore),
    }


def _format(scheme: Scheme) -> str | None:
    element, blocks = scheme.element, (scheme.block, scheme.scale, scheme.zero_point)
    if element is E2M1 and blocks == (16, E4M3, False):
        return _NVFP4
    is_mx = blocks == (32, E8M0, False) and not scheme.tensor_scale
    if is_mx and element in FLOAT_ELEMENTS.values():
        return _MX[element.bits]
    # A fixed power of two, such as mxint8's, can be multiplied into the scales.
    folds = scheme.tensor_scale is not True and frexp(scheme.tensor_scale or 1)[0] == 0.5
    if not (folds and holds(FLOAT32, scheme.scale_format)):
        return None
    if is_integer(element) and element.bits <= 8:
        return _INTEGERS
    return _FP8 if element is E4M3 else None


def _is_asymmetric(scheme: Scheme) -> bool:
    """Its integers are all signed, so unsigned ones need a zero point."""
    return scheme.zero_point or (is_integer(scheme.element) and iinfo(scheme.element).min == 0)


def _scale_format(scheme: Scheme) -> DType:
    format = _format(scheme)
    if format not in (_INTEGERS, _FP8):
        return E4M3 if format == _NVFP4 else BYTE
    if isinstance(scheme.scale, Scheme) or scheme.tensor_scale:
        return FLOAT32
    own = scheme.scale
    return own if own in FLOATS else next(each for each in FLOATS if holds(each, own))


def _weights(scheme: Scheme) -> dict[str, Any]:
    format, block = _format(scheme), scheme.block
    weights: dict[str, Any] = {
        "type": "int" if format == _INTEGERS else "float",
        "num_bits": scheme.element.bits,
        "symmetric": not _is_asymmetric(scheme),
        "dynamic": False,
    }
    if isinstance(block, int):
        weights |= {
            "strategy": "tensor_group" if format == _NVFP4 else "group",
            "group_size": block,
        }
    elif isinstance(block, tuple):
        weights |= {"strategy": "block", "block_structure": list(block)}
    else:
        weights["strategy"] = "channel" if block == "row" else "tensor"
    if format not in (_INTEGERS, _FP8):
        weights["scale_dtype"] = f"torch.{_scale_format(scheme)}"
    return weights


def _codes(q: QuantizedTensor, layout: Layout) -> Array:
    if layout.dtype is INT32:
        return _offset_words(q.codes)
    return reinterpreted(copied(q.codes), layout.dtype)


def _offset_words(codes: Array) -> Array:
    words, element = to_words(codes), codes.dtype
    if iinfo(element).min < 0:
        flip_sign_bits(words, element.bits, codes.shape[-1], out=words)
    return words


@in_default_float_mode
def _scales(q: QuantizedTensor, layout: Layout) -> Array:
    scales: Array = with_float_scales(q).scales
    if layout.dtype in (BYTE, E4M3):
        return reinterpreted(scales, layout.dtype)
    if not q.scheme.tensor_scale and scales.dtype is layout.dtype:
        return reshape(scales, layout.shape)
    exact = to_native(scales).astype(numpy.float64) * (q.scheme.tensor_scale or 1)
    return _exactly(exact.reshape(layout.shape), layout.dtype, "scales")


def _global_scale(q: QuantizedTensor, layout: Layout) -> Array:
    scale = 1.0 if q.tensor_scale is None else to_scalar(q.tensor_scale)
    if not 0 < abs(divisor := reciprocal(scale)) < inf:
        raise ValueError(f"compressed-tensors divides by the tensor scale, which cannot be {scale}")
    return host_array(numpy.array([divisor], numpy.float32))


def _zero_points(q: QuantizedTensor, layout: Layout) -> Array:
    element, shape = q.scheme.element, scales_shape(q.scheme, q.shape)
    points = numpy.zeros(shape, numpy.int8) if q.zero_points is None else to_native(q.zero_points)
    stored = _exactly(points, element, "zero points")
    if layout.dtype is INT32:
        return transposed(_offset_words(swapped(stored)))
    if layout.dtype is INT8:
        shift = 0 if iinfo(element).min else 1 << (element.bits - 1)
        stored = host_array((points.astype(numpy.int16) - shift).astype(numpy.int8))
    return reshape(stored, layout.shape)


def _exactly(values: Any, format: DType, role: str) -> Array:
    result = allocated(format, values.shape)
    cast_into(result, host_array(values), "nearest_even", "saturate")
    differs = (to_native(result) != values) & ~(numpy.isnan(to_native(result)) & (values != values))
    if differs.any():
        advice = "; use a scheme without zero_point" if role == "zero points" else ""
        raise ValueError(
            f"compressed-tensors keeps these {role} as {format}, which does not hold "
            f"{values[differs][0]}{advice}"
        )
    return result
