"""A GGUF model's metadata, which a safetensors copy carries as text so that it can go back."""

import base64
import io
from collections.abc import Mapping
from typing import Any

from tensorcore._io.containers import gguf
from tensorcore._io.file_errors import blaming
from tensorcore._io.protocols import TensorFile

# Its value is a GGUF file with no tensors, in base64.
KEY = "tensorcore.gguf"


def gguf_metadata(files: list[TensorFile]) -> dict[str, Any] | None:
    """None unless these files hold a model under llama.cpp's names."""
    found = [each for each in map(_own, files) if each is not None]
    return {key: value for each in found for key, value in each.items()} if found else None


def as_text(file: TensorFile) -> Mapping[str, str]:
    """The file's metadata, as safetensors can hold it."""
    if file.container != "gguf":
        return file.metadata
    if not file.metadata:
        return {}
    header = io.BytesIO()
    gguf.write(header, {}, file.metadata, lambda name: None)
    return {KEY: base64.b64encode(header.getvalue()).decode()}


def _own(file: TensorFile) -> Mapping[str, Any] | None:
    if file.container == "gguf":
        return file.metadata
    if KEY not in file.metadata:
        return None
    with blaming(f"{file.path}: its metadata {KEY} is damaged"):
        header = gguf.read(file.path, memoryview(bytearray(base64.b64decode(file.metadata[KEY]))))
        if header is None:
            raise ValueError("it is not a GGUF header")
    return header.metadata
