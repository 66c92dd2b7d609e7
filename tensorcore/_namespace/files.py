"""Saving and loading. The work is imported on first use, to keep `import tensorcore` quick."""

import os
from collections.abc import Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from tensorcore._core.device import Device

__all__ = ["load", "load_metadata", "load_weights", "save"]

if TYPE_CHECKING:
    import tensorcore as tc


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, object],
    metadata: Mapping[str, object] | None = None,
) -> None:
    """Writes tensors, quantized tensors or other arrays, by name, as a safetensors or GGUF file.

    It is GGUF if `path` ends in ".gguf". Metadata may then be numbers, bools and lists as well as
    strings, and a tensor that GGUF has no type for raises `ValueError`.

    The file appears whole or not at all: after any failure, what was at `path` is still there.
    """
    from tensorcore._io import saving

    saving.save(path, tensors, {} if metadata is None else metadata)


def load(
    path: str | os.PathLike[str], *, device: Device | str = "cpu"
) -> "MutableMapping[str, tc.Tensor | tc.QuantizedTensor]":
    """The tensors of a safetensors or GGUF file, or of a model folder or its index, by name.

    They are memory-mapped, so nothing is read until it is used. Writing to one never changes the
    file. On another `device` they are copies. A damaged file raises `ValueError`.

    Safetensors gives a dict. GGUF gives a mapping that behaves as one, and repacks each quantized
    tensor when it is first asked for. Any shard of a split GGUF stands for the whole model.
    """
    from tensorcore._io import reading

    return reading.load(path, device)


def load_weights(
    path: str | os.PathLike[str], *, device: Device | str = "cpu"
) -> "MutableMapping[str, tc.Tensor | tc.QuantizedTensor]":
    """As `load`, but each layer that another tool has quantized is one `QuantizedTensor`.

    It is named "L.weight", has the shape (out, in), and stays packed. It is read when it is first
    asked for, and then kept. The layouts are those of bitsandbytes, GPTQ, AWQ, compressed-tensors,
    FP8, ModelOpt, gpt-oss and MLX. Any other raises `ValueError`, as does a config that disagrees
    with its tensors.
    """
    from tensorcore._io.weights import reader

    return reader.load_weights(path, device)


def load_metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The metadata that a file was saved with. Of a folder's shards, the last to set a key wins.

    GGUF's numbers and lists remember their types, so `save` writes them back as they were.
    """
    from tensorcore._io.reading import open_checkpoint

    shards = open_checkpoint(path)[0]
    return {key: value for shard in shards for key, value in shard.metadata.items()}
