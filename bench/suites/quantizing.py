"""Quantizing and dequantizing a weight matrix of normal values."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gguf
import numpy
import torch
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

import tensorcore as tc
from bench import peers
from bench.harness import Contest, Row

ROUND, ODD = (2048, 4096), (2047, 4064)
INT4 = tc.Scheme("int4", block=32, scale="float16")
INT8 = INT4.replace(element="int8")

# Name: scheme, target for quantizing, torchao's element, gguf's format of the same size.
SCHEMES: dict[str, tuple[Any, float | None, Any, Any]] = {
    "mxfp4": ("mxfp4", 20, torch.float4_e2m1fn_x2, gguf.GGMLQuantizationType.MXFP4),
    "mxfp8": ("mxfp8_e4m3", 4, torch.float8_e4m3fn, None),
    "nvfp4": ("nvfp4", None, None, None),
    "int4 in blocks of 32": (INT4, None, None, gguf.GGMLQuantizationType.Q4_0),
    "int8 in blocks of 32": (INT8, None, None, gguf.GGMLQuantizationType.Q8_0),
}


def torchao_nvfp4(values: torch.Tensor) -> NVFP4Tensor:
    return NVFP4Tensor.to_nvfp4(values, 16, per_tensor_amax_to_scale(values.abs().max()))


def contest(name: str, shape: tuple[int, int], source: str, back: bool) -> Contest:
    """Each peer's error must be close to ours, and torchao's values the same."""
    scheme, _, element, ggml_type = SCHEMES[name]
    values = peers.normal(shape, source)
    exact = values.astype(numpy.float32)
    ours = partial(tc.quantize, peers.to_tensorcore(values), scheme)
    restore = partial(ours().dequantize, source)
    result = peers.to_float32(ours().dequantize())
    quantizers, restorers = {}, {}
    if element or name == "nvfp4":
        function = partial(MXTensor.to_mx, elem_dtype=element) if element else torchao_nvfp4
        quantizers["torchao"] = partial(function, peers.to_torch(values))
        theirs = quantizers["torchao"]()
        restorers["torchao"] = partial(theirs.dequantize, getattr(torch, source))
        assert numpy.allclose(theirs.dequantize(torch.float32), result, rtol=1e-6, atol=0)
    if ggml_type and source == "float32":
        quantizers["gguf"] = partial(gguf.quantize, values, ggml_type)
        restorers["gguf"] = partial(gguf.dequantize, quantizers["gguf"](), ggml_type)
        error = numpy.linalg.norm(restorers["gguf"]() - exact)
        assert 0.85 < error / numpy.linalg.norm(result - exact) < 1.15
    if back:
        return Contest(restore, restorers, values.size, also_uncached=True)
    return Contest(ours, quantizers, values.size, also_uncached=True)


def rows() -> Iterator[Row]:
    for name, (_, target, _, _) in SCHEMES.items():
        cases = [(ROUND, "float32")] + [(ODD, "float32"), (ROUND, "bfloat16")] * bool(target)
        for shape, source in cases:
            title = f"quantize {source} to {name}, {shape[0]} x {shape[1]}"
            yield Row(title, target, partial(contest, name, shape, source, False))
    for name in SCHEMES:
        for result in ("float32", "bfloat16") if "fp" in name else ("float32",):
            title = f"dequantize {name} to {result}, {ROUND[0]} x {ROUND[1]}"
            yield Row(title, None, partial(contest, name, ROUND, result, True))
