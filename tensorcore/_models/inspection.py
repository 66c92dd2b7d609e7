"""What a checkpoint holds and who wrote it, from its headers and configs alone."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from tensorcore._io.hub import local_path
from tensorcore._io.layouts import QuantizedLayout
from tensorcore._io.protocols import StoredTensor, TensorFile
from tensorcore._models.config import setting
from tensorcore._models.folders import Component, model_name, needed_files, open_model
from tensorcore._quant.schemes import Scheme

# llama.cpp's names for `general.file_type`, by number. A dash is one that it has retired.
_FILE_TYPES = """
    F32 F16 Q4_0 Q4_1 - - - Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S Q5_K_M
    Q6_K IQ2_XXS IQ2_XS Q2_K_S IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S IQ2_M IQ4_XS IQ1_M
    BF16 - - - TQ1_0 TQ2_0 MXFP4_MOE NVFP4 Q1_0
"""
_LABELS = {number: name for number, name in enumerate(_FILE_TYPES.split()) if name != "-"}
_GGUF_FACTS = {
    "model": "general.name",
    "architecture": "general.architecture",
    "author": "general.author",
    "organization": "general.organization",
    "quantized_by": "general.quantized_by",
    "importance_matrix": "quantize.imatrix.dataset",
}
_LIBRARIES = {"transformers": "transformers_version", "diffusers": "_diffusers_version"}
# By the metadata key "format" of safetensors.
_FRAMEWORKS = {"pt": "torch", "tf": "TensorFlow", "flax": "Flax", "np": "NumPy", "mlx": "MLX"}


class Row(NamedTuple):
    name: str
    shape: tuple[int, ...]
    format: str
    values: int
    nbytes: int


class Inspection(NamedTuple):
    """`origin` has only those facts that the checkpoint records."""

    name: str
    files: list[TensorFile]
    origin: dict[str, str]
    metadata: dict[str, Any]
    tensors: list[Row]


def inspect(
    path: str | os.PathLike[str], as_stored: bool = False, raw_dtype: str | None = None
) -> Inspection:
    """A layer that another tool has quantized is one tensor, unless it is wanted `as_stored`."""
    model = open_model(local_path(path, partial(needed_files, is_copied=False)), raw_dtype)
    rows: list[Row] = []
    for component in model.components:
        if component.unread and not as_stored:
            raise ValueError(f"{component.unread} (--stored lists the arrays as they are)")
        files = component.stored if as_stored else component.files
        prefix = "".join(f"{part}/" for part in component.folder.parts)
        rows += (_row(prefix, file, tensor) for file in files for tensor in file.tensors)
    main = model.components[0]
    metadata = {key: value for file in main.files for key, value in file.metadata.items()}
    origin = {"container": _joined(file.container for file in main.files)}
    origin["layout"] = _joined(each.layout for each in model.components) or _own_layout(main)
    is_gguf = origin["container"] == "gguf"
    origin |= _gguf_origin(metadata) if is_gguf else _config_origin(main.config, metadata)
    files = [file for component in model.components for file in component.files]
    known = {fact: text for fact, text in origin.items() if text}
    return Inspection(model_name(model.path), files, known, metadata, rows)


def _row(prefix: str, file: TensorFile, tensor: StoredTensor) -> Row:
    format = tensor.format
    if isinstance(tensor.layout, QuantizedLayout) and file.container != "gguf":
        format = _spelling(tensor.layout.scheme)
    return Row(prefix + tensor.name, tensor.shape, format, tensor.size, tensor.nbytes)


def _spelling(scheme: Scheme) -> str:
    """As `tc.scheme` takes it, except that a codebook's values are left out."""
    if scheme.name:
        return scheme.name
    block = "x".join(map(str, scheme.block)) if isinstance(scheme.block, tuple) else scheme.block
    scale = f"({_spelling(scheme.scale)})" if isinstance(scheme.scale, Scheme) else scheme.scale
    fields = ("codebook", "zero_point", "offset", "tensor_scale", "permuted")
    options = [field for field in fields if getattr(scheme, field)]
    return ":".join(map(str, (scheme.element, block, scale, *options)))


def _joined(texts: Iterable[object]) -> str:
    """Configs and metadata may have anything under a key, and only text counts."""
    return ", ".join(dict.fromkeys(text for text in texts if isinstance(text, str) and text))


def _own_layout(component: Component) -> str:
    is_safetensors = component.files[0].container == "safetensors"
    is_quantized = any(
        isinstance(each.layout, QuantizedLayout)
        for file in component.stored
        for each in file.tensors
    )
    return "tensorcore" if is_safetensors and is_quantized else ""


def _gguf_origin(metadata: Mapping[str, Any]) -> dict[str, str]:
    origin = {fact: _joined([metadata.get(key)]) for fact, key in _GGUF_FACTS.items()}
    if isinstance(number := metadata.get("general.file_type"), int):
        origin["file_type"] = _LABELS.get(number, f"number {number}")
    return origin


def _config_origin(config: dict[str, Any], metadata: Mapping[str, Any]) -> dict[str, str]:
    versions = {name: config.get(key) for name, key in _LIBRARIES.items()}
    libraries = [f"{name} {version}" for name, version in versions.items() if version]
    return {
        "architecture": _joined(config.get(key) for key in ("model_type", "_class_name")),
        "written_by": _joined([*libraries, _FRAMEWORKS.get(metadata.get("format", ""))]),
        "quantized_by": _joined(_quantizers(setting(config, "quantization_config"))),
    }


def _quantizers(settings: Any) -> Iterator[object]:
    """GPTQModel, ModelOpt and compressed-tensors each sign in a way of their own."""
    match settings:
        case {"meta": {"quantizer": list(names)}}:
            yield from names
        case {"producer": {"name": str(name), "version": str(version)}}:
            yield f"{name} {version}"
        case {"quant_method": "compressed-tensors" as name, "version": str(version)}:
            yield f"{name} {version}"
