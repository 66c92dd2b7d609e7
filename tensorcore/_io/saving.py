"""Checks what is to be saved, and has a `Writer` replace the file atomically."""

import os
from collections.abc import Mapping
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.device import device
from tensorcore._core.encoded import Encoded
from tensorcore._io.containers import safetensors
from tensorcore._io.file_errors import blaming, checked_path, quoted
from tensorcore._io.layouts import layout_of
from tensorcore._io.output_files import replacing
from tensorcore._io.protocols import Writer
from tensorcore._ops.exchange.importing import as_array, get_tensor_class


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, object],
    metadata: Mapping[str, str],
    write: Writer = safetensors.write,
) -> None:
    for role, mapping in (("tensors", tensors), ("metadata", metadata)):
        if not isinstance(mapping, Mapping):
            raise TypeError(f"{role} must be a dict by name, not {type(mapping).__name__}")
    for text in (*tensors, *metadata, *metadata.values()):
        if not isinstance(text, str):
            raise TypeError(f"names and metadata must be strings, not {quoted(text)}")
    destination = checked_path(path)
    if os.fsdecode(path).endswith(os.sep):
        raise ValueError(f"{os.fsdecode(path)} names a folder; name a file in it")
    values = {name: _storable(name, value) for name, value in tensors.items()}
    layouts = {name: layout_of(value) for name, value in values.items()}
    with replacing(destination) as file:
        write(file, layouts, metadata, values.__getitem__)


def _storable(name: str, value: object) -> Any:
    try:
        with blaming(f"cannot save {quoted(name)}"):
            if isinstance(value, Array | Encoded):
                return value
            return as_array(get_tensor_class(), value, None, device("cpu"))
    except TypeError as error:
        raise TypeError(f"cannot save {quoted(name)}: {error}") from None
