"""Checks what is to be saved, and has a `Writer` replace the file atomically."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.device import device
from tensorcore._core.encoded import Encoded
from tensorcore._io.containers import gguf, safetensors
from tensorcore._io.file_errors import blaming, checked_path, quoted
from tensorcore._io.layouts import layout_of
from tensorcore._io.lazy_tensors import unread
from tensorcore._io.output_files import replacing
from tensorcore._io.protocols import StoredTensor, Verbatim, Writer
from tensorcore._io.shards import is_gguf
from tensorcore._ops.exchange.importing import as_array, get_tensor_class


def save(
    path: str | os.PathLike[str], tensors: Mapping[str, object], metadata: Mapping[str, Any]
) -> None:
    """Tensors that a lazy mapping has not read pass from file to file, one at a time."""
    for role, mapping in (("tensors", tensors), ("metadata", metadata)):
        if not isinstance(mapping, Mapping):
            raise TypeError(f"{role} must be a dict by name, not {type(mapping).__name__}")
    destination = checked_path(path)
    _check_strings((*tensors, *metadata, *(() if is_gguf(destination) else metadata.values())))
    if os.fsdecode(path).endswith(os.sep):
        raise ValueError(f"{os.fsdecode(path)} names a folder; name a file in it")
    stored = unread(tensors)
    values: dict[str, Any] = {
        name: stored.get(name) or _storable(name, tensors[name]) for name in tensors
    }
    write: Writer = safetensors.write
    if is_gguf(destination):
        write = gguf.write
        for name, x in values.items():
            values[name] = (x.verbatim if name in stored else gguf.source_of(x)) or x
    previous: list[StoredTensor] = []

    def produce(name: str) -> Any:
        while previous:
            previous.pop().release()
        # Other containers release their whole map, which would undo edits to tensors already read.
        if name in stored and stored[name].verbatim:
            previous.append(stored[name])
        return values[name].read() if isinstance(values[name], StoredTensor) else values[name]

    with replacing(destination) as file:
        write(file, {name: _layout(value) for name, value in values.items()}, metadata, produce)


def _check_strings(texts: Iterable[object]) -> None:
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"names and metadata must be strings, not {quoted(text)}")


def _layout(value: Array | Encoded | StoredTensor | Verbatim) -> Any:
    if isinstance(value, StoredTensor):
        return value.layout
    return value if isinstance(value, Verbatim) else layout_of(value)


def _storable(name: str, value: object) -> Any:
    try:
        with blaming(f"cannot save {quoted(name)}"):
            if isinstance(value, Array | Encoded):
                return value
            return as_array(get_tensor_class(), value, None, device("cpu"))
    except TypeError as error:
        raise TypeError(f"cannot save {quoted(name)}: {error}") from None
