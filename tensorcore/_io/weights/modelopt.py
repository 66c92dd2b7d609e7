"""NVIDIA's ModelOpt: NVFP4, and the FP8 layers that its mixed models have."""

from functools import partial

from tensorcore._io.file_errors import quoted
from tensorcore._io.weights.configs import Config, length, option, records
from tensorcore._io.weights.fp8 import by_row_or_tensor
from tensorcore._io.weights.layers import BYTE, E4M3, FLOAT32, FLOATS, Entries, Join, Layer, Weight
from tensorcore._io.weights.scaled import viewed
from tensorcore._quant.schemes import NAMED

NAME = "ModelOpt"

_NVFP4 = {"NVFP4", "W4A16_NVFP4"}
_FP8 = {"FP8", "FP8_PER_CHANNEL_PER_TOKEN"}


def find(entries: Entries, is_declared: bool) -> list[str]:
    return entries.stems("weight_scale_2", *["weight_scale"] * is_declared)


def joiner(config: Config) -> Join:
    algorithms = set()
    for settings in (config.settings, *records(config.settings, "quantized_layers")):
        algorithm = option(settings, "quant_algo", "MIXED_PRECISION", str)
        if algorithm in _NVFP4 and (group := length(settings, "group_size", 16)) != 16:
            raise ValueError(f"NVFP4 has groups of 16, but the config says {group}")
        if algorithm in _NVFP4 | _FP8:
            algorithms.add(algorithm)
        elif algorithm != "MIXED_PRECISION":
            raise ValueError(f"ModelOpt's {quoted(algorithm)} is not read; NVFP4 and FP8 are")
    return partial(_join, algorithms or _NVFP4 | _FP8)


def _join(algorithms: set[str], layer: Layer) -> Weight:
    codes = layer.take("weight", [BYTE, E4M3], [2])
    if layer.has("pre_quant_scale"):
        raise ValueError("ModelOpt's layers that scale their inputs (pre_quant_scale) are not read")
    kind, own = ("NVFP4", _NVFP4) if codes.dtype is BYTE else ("FP8", _FP8)
    if not own & algorithms:
        raise ValueError(f"it is {kind}, but the config says {min(algorithms)}")
    if codes.dtype is E4M3:
        if weight := by_row_or_tensor(codes, layer.take("weight_scale", FLOATS)):
            return weight
        raise ValueError("ModelOpt's FP8 is read only with a scale for each row or tensor")
    scales, factor = layer.take("weight_scale", [E4M3]), layer.take("weight_scale_2", [FLOAT32])
    factor.require((), (1,), source="NVFP4")
    return viewed(codes.name, codes, scales, NAMED["nvfp4"], "NVFP4", tensor_scale=factor.read)
