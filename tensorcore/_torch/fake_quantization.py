"""Rounding to a format in the forward pass alone, for quantization-aware training."""

import json
from functools import cache
from typing import Any

import torch

import tensorcore as tc
from tensorcore._io.containers.safetensors_metadata import (
    describe_dtype,
    describe_scheme,
    parse_dtype,
    parse_scheme,
)
from tensorcore._models.modes import ROUNDINGS, checked_mode
from tensorcore._models.targets import Blocks, Format, parse_target
from tensorcore._torch.operators import define, exported, format_name, shared


def fake_quantize(
    x: torch.Tensor, scheme: Format, axis: int = -1, *, rounding: str = "nearest_even"
) -> torch.Tensor:
    """The values of `x` after quantizing and dequantizing. The gradient passes straight through.

    `scheme` has its blocks along `axis`, or is a plain format. Values that do not fit are clamped.
    `rounding` is any of a cast's modes; "stochastic" draws its seed from torch's generator.
    """
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        kind = x.dtype if isinstance(x, torch.Tensor) else type(x).__name__
        raise TypeError(f"fake_quantize takes a torch tensor of floats, not {kind}")
    description, mode = _describe(scheme, rounding)
    seed = torch.randint(1 << 62, (), device="cpu") if mode == "stochastic" else None
    return _operator(x, description, axis, mode, seed)  # type: ignore[no-any-return]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _describe(format: Format, rounding: str) -> tuple[str, str | None]:
    target, mode = parse_target(format), checked_mode("rounding", rounding, ROUNDINGS)
    if isinstance(target, Blocks):
        return json.dumps({"scheme": describe_scheme(target.scheme)}), mode
    return json.dumps({"dtype": describe_dtype(target.dtype)}), mode


@cache
def _parse(description: str) -> tc.Scheme | tc.DType:
    record = json.loads(description)
    return parse_scheme(record["scheme"]) if "scheme" in record else parse_dtype(record, "dtype")


def _rounded(
    x: torch.Tensor, description: str, axis: int, rounding: str, seed: torch.Tensor | None
) -> torch.Tensor:
    format, values, dtype = _parse(description), shared(x), format_name(x.dtype)
    options: dict[str, Any] = {"rounding": rounding, "overflow": "saturate"}
    if seed is not None:
        options["rng"] = tc.random.default_rng(int(seed))
    if isinstance(format, tc.Scheme):
        return exported(tc.quantize(values, format, axis, **options).dequantize(dtype))
    narrow = values.astype(format, **options)
    return exported(narrow.astype(dtype, rounding="nearest_even", overflow="saturate"))


_operator = define("fake_quantize", _rounded, lambda x, *_: x.new_empty(x.shape))
torch.library.register_autograd(_operator, lambda _, gradient: (gradient, None, None, None, None))
