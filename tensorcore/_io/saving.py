"""Writing a safetensors file, one tensor at a time."""

import os
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy

from tensorcore._core.array import Array
from tensorcore._core.device import device
from tensorcore._core.views import permuted
from tensorcore._io import file_format
from tensorcore._io.file_errors import blaming, checked_path, quoted
from tensorcore._io.file_format import AnyLayout, Contents, QuantizedLayout
from tensorcore._io.output_files import replacing
from tensorcore._io.safetensors import METADATA, Layout, encode_header
from tensorcore._ops.exchange.exporting import to_bytes, to_scalar
from tensorcore._ops.exchange.importing import as_array, get_tensor_class
from tensorcore._ops.quantize.quantized import QuantizedTensor

Storable = Array | QuantizedTensor


def save(
    path: str | os.PathLike[str], tensors: Mapping[str, object], metadata: Mapping[str, str]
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
        write_tensors(file, layouts, metadata, values.__getitem__)


def layout_of(value: Storable) -> AnyLayout:
    if isinstance(value, Array):
        return Layout(value.dtype, value.shape)
    parts = {role: Layout(part.dtype, part.shape) for role, part in _parts(value).items()}
    return QuantizedLayout(value.scheme, value.axis, parts)


def write_tensors(
    file: BinaryIO,
    layouts: Mapping[str, AnyLayout],
    metadata: Mapping[str, str],
    produce: Callable[[str], Storable],
    guarded: bool = False,
) -> dict[str, Layout]:
    """Asks for each tensor in turn, and lets it go before the next. Returns the file's entries.

    Other programs' model loaders refuse a `guarded` file that holds codes; see `to_entries`.
    """
    if METADATA in layouts:
        raise ValueError(f"safetensors reserves the name {METADATA!r}")
    if file_format.KEY in metadata:
        raise ValueError(f"the metadata key {file_format.KEY!r} is reserved")
    contents = Contents(dict(layouts), file_format.name_parts(layouts, guarded), dict(metadata))
    entries, full_metadata = file_format.to_entries(contents, guarded)
    header, offsets = encode_header(entries, full_metadata)
    file.write(header)

    def write(name: str, value: Storable) -> None:
        if layout_of(value) != layouts[name]:
            raise RuntimeError(f"{name!r} is {layout_of(value)}, not the planned {layouts[name]}")
        if isinstance(value, Array):
            arrays = {name: value}
        else:
            arrays = {contents.part_names[name][role]: a for role, a in _parts(value).items()}
        for entry, array in arrays.items():
            file.seek(offsets[entry])
            file.write(to_bytes(_on_host(array)))

    for name in layouts:
        write(name, produce(name))
    return entries


def _storable(name: str, value: object) -> Any:
    try:
        with blaming(f"cannot save {quoted(name)}"):
            return value if isinstance(value, Storable) else _on_host(value)
    except TypeError as error:
        raise TypeError(f"cannot save {quoted(name)}: {error}") from None


def _on_host(value: object) -> Array:
    return as_array(get_tensor_class(), value, None, device("cpu"))


def _parts(value: QuantizedTensor) -> dict[str, Array]:
    order = [*(axis for axis in range(value.ndim) if axis != value.axis), value.axis]
    parts = {}
    for role in file_format.roles(value.scheme):
        part = getattr(value, role)
        is_factor = role == "tensor_scale"
        parts[role] = (
            _on_host(numpy.float64(to_scalar(part))) if is_factor else permuted(part, order)
        )
    return parts
