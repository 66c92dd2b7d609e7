"""A checkpoint's weights as they are meant: each quantized layer's entries as one tensor."""

from collections.abc import Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from tensorcore._core.device import Device, device as as_device
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import Layout
from tensorcore._io.lazy_tensors import LazyTensors, Pending
from tensorcore._io.protocols import StoredTensor, TensorFile, stored_tensor
from tensorcore._io.reading import open_checkpoint
from tensorcore._io.shards import is_numbered, is_standard_name
from tensorcore._io.weights import (
    auto_round,
    awq,
    bitsandbytes,
    compressed_tensors,
    fp8,
    gpt_oss,
    gptq,
    mlx,
    modelopt,
)
from tensorcore._io.weights.configs import Config, read_config
from tensorcore._io.weights.layers import Entries, Layer, Weight, WeightLayout
from tensorcore._io.weights.unread import bare_codes, check_no_other_layout
from tensorcore._ops.devices import require_backend
from tensorcore._ops.quantize.quantized import QuantizedTensor

# By `quant_method`. With no config they are tried in this order, most distinctive names first.
LAYOUTS: dict[str, WeightLayout] = {
    "bitsandbytes": bitsandbytes,
    "gptq": gptq,
    "awq": awq,
    "modelopt": modelopt,
    "fp8": fp8,
    "fbgemm_fp8": fp8,
    "mxfp8": fp8,
    "mxfp4": gpt_oss,
    "mlx": mlx,
    "compressed-tensors": compressed_tensors,
}
_EACH_LAYOUT = list(dict.fromkeys(LAYOUTS.values()))

# These serve to quantize activations at run time, and are no part of a weight.
_CACHE_SCALES = ("k_scale", "v_scale", "q_scale", "kv_scale", "k_zero_point", "v_zero_point")
_ACTIVATION_SCALES = (
    *("input_scale", "input_zero_point", "input_global_scale", "input_scale_ub"),
    *("output_scale", "output_zero_point", "activation_scale", "_activation_scale"),
    *_CACHE_SCALES,
)
_CONV1D_MODELS = ("gpt2", "openai-gpt")
_CONV1D_WEIGHTS = tuple(f".{name}.weight" for name in ("c_attn", "q_attn", "c_proj", "c_fc"))


class Weights(NamedTuple):
    """`layout` names the tool's layout, and is None if the files have no layer of another tool's.

    `transposed` names the weights that are (out, in) here, and (in, out) in the plain model.
    """

    files: list[TensorFile]
    layout: str | None = None
    transposed: frozenset[str] = frozenset()


def load_weights(path: str | PathLike[str], device: Device | str) -> LazyTensors:
    place = as_device(device)
    require_backend(place)
    files = logical_files(open_checkpoint(path)[0]).files
    return LazyTensors({each.name: Pending(each, place) for f in files for each in f.tensors})


def logical_files(files: Sequence[TensorFile], folder: Path | None = None) -> Weights:
    """Each layer becomes one tensor, in the file that has its codes, and is repacked when read.

    `folder` has the configs, and is by default that of the files.
    """
    if not files or any(file.container != "safetensors" for file in files):
        return Weights(list(files))
    folder = files[0].path.parent if folder is None else folder
    subject = files[0].path if len(files) == 1 else folder
    is_lone_shard = len(files) == 1 and is_numbered(files[0].path)
    entries = Entries(tensor for file in files for tensor in file.tensors)
    with blaming(f"{subject}, one shard of a model" if is_lone_shard else subject):
        is_model = is_standard_name(files[0].path) and not is_lone_shard
        config = _config(folder, entries, is_model)
        layers = list(_layers(entries, config))
        if is_model and not layers:
            _check_nothing_declared(config)
        by_entry = _by_entry(subject, files, entries, layers)
    logical = [
        file._replace(tensors=[by_entry[t.name] for t in file.tensors if t.name in by_entry])
        for file in files
    ]
    names = dict.fromkeys(each.layout.NAME for each in layers)
    transposed = frozenset(each.weight.name for each in layers if _is_transposed(each, config))
    return Weights(logical, " and ".join(names) or None, transposed)


class _Joined(NamedTuple):
    layout: WeightLayout
    parts: list[StoredTensor]
    weight: Weight


def _config(folder: Path, entries: Entries, is_model: bool) -> Config:
    """The folder's config says nothing of another file there, unless that has quantized layers."""
    has_layers = any(layout.find(entries, False) for layout in _EACH_LAYOUT)
    if not (has_layers or is_model or any(bare_codes(entries))):
        return Config(None, {})
    try:
        config = read_config(folder)
    except ValueError:
        if has_layers or any(bare_codes(entries)):
            raise
        return Config(None, {})
    if config.method in auto_round.METHODS:
        return auto_round.translated(config)
    if config.method is not None and config.method not in LAYOUTS:
        names = ", ".join(layout.NAME for layout in _EACH_LAYOUT)
        raise ValueError(f"the layout {quoted(config.method)} is not read; these are: {names}")
    return config


def _layers(entries: Entries, config: Config) -> Iterator[_Joined]:
    """Takes each layer's entries out of `entries`."""
    declared = LAYOUTS.get(config.method or "")
    if declared:
        yield from _layers_in(declared, entries, config)
        if config.settings.get("kv_cache_scheme"):
            for stem in entries.stems(*_CACHE_SCALES):
                Layer(entries, stem).drop(*_CACHE_SCALES)
    for layout in _EACH_LAYOUT:
        if stems := layout.find(entries, False):
            if declared:
                raise ValueError(
                    f"the config says {declared.NAME}, but {_label(stems[0])} "
                    f"has the entries of {layout.NAME}"
                )
            yield from _layers_in(layout, entries, config)
    check_no_other_layout(entries)
    if declared and (name := next(bare_codes(entries), None)):
        raise ValueError(
            f"the config says {declared.NAME}, but {quoted(name)} is {entries.dtype(name)} "
            "and has no scales"
        )


def _layers_in(layout: WeightLayout, entries: Entries, config: Config) -> Iterator[_Joined]:
    join = layout.joiner(config)
    for stem in layout.find(entries, config.method is not None):
        layer = Layer(entries, stem)
        with blaming(f"{layout.NAME} {_label(stem)}"):
            weight = join(layer)
        layer.drop(*_ACTIVATION_SCALES)
        yield _Joined(layout, layer.taken, weight)


def _label(stem: str) -> str:
    return f"layer {quoted(stem.rstrip('._'))}"


def _check_nothing_declared(config: Config) -> None:
    layout = LAYOUTS.get(config.method or "")
    if layout and (layout is not compressed_tensors or compressed_tensors.has_weights(config)):
        raise ValueError(f"the config says {layout.NAME}, but no tensor is stored so")


def _by_entry(
    subject: Path, files: Sequence[TensorFile], entries: Entries, layers: list[_Joined]
) -> dict[str, StoredTensor]:
    """The tensor that takes each entry's place: itself, or the weight whose codes it holds."""
    tensors = (tensor for file in files for tensor in file.tensors)
    kept = {
        t.name: t for t in tensors if t.name in entries.free or not isinstance(t.layout, Layout)
    }
    names = set(kept)
    for _, parts, weight in layers:
        if weight.name in names:
            raise ValueError(f"{quoted(weight.name)} names both a tensor and a quantized layer")
        names.add(weight.name)
        read, release = partial(_read, subject, weight), partial(_release, parts)
        stored = stored_tensor(weight.name, weight.layout, read, release)
        kept[parts[0].name] = stored._replace(nbytes=sum(part.nbytes for part in parts))
    return kept


def _read(subject: Path, weight: Weight) -> QuantizedTensor:
    with blaming(f"{subject}: tensor {quoted(weight.name)}"):
        return QuantizedTensor(**weight.planes(), scheme=weight.scheme)


def _release(parts: list[StoredTensor]) -> None:
    for release in {part.release for part in parts}:
        release()


def _is_transposed(layer: _Joined, config: Config) -> bool:
    name = layer.weight.name
    if layer.layout is gpt_oss:
        return name.endswith("_proj")
    return config.model_type in _CONV1D_MODELS and name.endswith(_CONV1D_WEIGHTS)
