"""Recognising tensors that another tool has quantized. Their codes are not their values."""

import re
from collections import defaultdict
from typing import Any

from tensorcore._io.layouts import Layout
from tensorcore._io.protocols import StoredTensor
from tensorcore._io.shards import checkpoint_files, is_index, read_index
from tensorcore._models.config import setting
from tensorcore._models.folders import Component

# Each pattern is the end of a name that only this layout uses. What precedes it is the layer.
_MARKS = {
    "bitsandbytes": r"weight\.(absmax|quant_map|quant_state\..*)|SCB",
    "GPTQ or AWQ": r"qweight|qzeros",
    "block FP8": r"\w+_scale_inv",
    "ModelOpt NVFP4": r"weight_scale_2",
    "compressed-tensors": r"weight_(packed|global_scale|zero_point|shape)",
    "quanto": r"weight\._(data|scale|shift)\b.*",
}
_CODES = re.compile(r"weight|kernel|blocks|codes|data|w_q", re.IGNORECASE)
_SCALES = re.compile(r"(?<!logit)(?<!layer)(^|_)scales?(?!_shift)($|_)")
_BY_SCALES = {"scales": "MLX", "weight_scale": "compressed-tensors"}


def foreign_layouts(component: Component) -> dict[str, str]:
    """For each tensor that is a part of a quantized layer, the name of its layout."""
    tensors = {tensor.name: tensor for tensor in component.tensors}
    declared = _declared_method(component.config)
    names = [*tensors, *_names_in_other_shards(component)]
    layers: dict[str, str] = {}
    for layout, mark in _MARKS.items():
        matches = map(re.compile(rf"(?:(.*?)\.)??(?:{mark})").fullmatch, names)
        layers = {match[1] or "": layout for match in matches if match} | layers
    scales = defaultdict(list)
    for layer, _, leaf in (name.rpartition(".") for name in names):
        if _SCALES.search(leaf):
            scales[layer].append(leaf)
    for name, tensor in tensors.items():
        layer, _, leaf = name.rpartition(".")
        if leaf == "weight_scale" and name.removesuffix("_scale") not in tensors:
            layers.setdefault(layer, _BY_SCALES[leaf])
        elif _may_be_codes(tensor):
            others = [scale for scale in scales[layer] if scale != leaf]
            own = [scale for scale in others if _CODES.search(leaf) or scale.startswith(leaf)]
            if own:
                layers.setdefault(layer, _layout_of(own[0], leaf))
            elif declared and _CODES.search(leaf):
                layers.setdefault(layer, declared)
    found = {}
    for name in tensors:
        parts = name.split(".")
        depths = range(1, len(parts)) if len(parts) > 1 else [0]
        for layer in (".".join(parts[:depth]) for depth in depths):
            if layer in layers and parts[-1] != "bias":
                found[name] = declared or layers[layer]
    return found


def _layout_of(scale: str, codes: str) -> str:
    if codes == "codes":
        return "tensorcore's, with its metadata removed"
    if codes.endswith("blocks"):
        return "MXFP4"
    return _BY_SCALES.get(scale, "codes and scales")


def _may_be_codes(tensor: StoredTensor) -> bool:
    if not isinstance(tensor.layout, Layout) or not tensor.shape:
        return False
    bits = tensor.layout.dtype.bits
    return (tensor.kind == "float" and bits <= 8) or (tensor.kind == "integer" and bits <= 32)


def _declared_method(config: dict[str, Any]) -> str | None:
    settings = setting(config, "quantization_config") or config.get("compression_config")
    if isinstance(settings, dict) and isinstance(method := settings.get("quant_method"), str):
        return method[:40]
    if isinstance(config.get("quantization"), dict):
        return "MLX"
    return "quantization_config" if settings else None


def _names_in_other_shards(component: Component) -> list[str]:
    """A lone shard may hold codes whose scales are in the next one."""
    if component.index is not None or len(component.files) != 1:
        return []
    (file,) = component.files
    indexes = map(read_index, filter(is_index, checkpoint_files(file.path.parent)))
    listings = [index.weight_map for index in indexes]
    return [
        name
        for listing in listings
        if file.path.name in listing.values()
        for name, shard in listing.items()
        if shard != file.path.name
    ]
