"""The `Reader` and `Writer` of safetensors files."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy

from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_buffer
from tensorcore._core.device import device
from tensorcore._io.containers.safetensors_header import METADATA, encode_header, read_header
from tensorcore._io.containers.safetensors_metadata import (
    KEY,
    Contents,
    from_entries,
    name_planes,
    to_entries,
)
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import AnyLayout, Layout, layout_of, stored_planes
from tensorcore._io.mapped_files import drop_pages
from tensorcore._io.protocols import TensorFile, stored_tensor
from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.exchange.exporting import to_bytes, to_scalar
from tensorcore._ops.exchange.importing import get_tensor_class


def read(path: Path, mapping: memoryview) -> TensorFile:
    """safetensors has no magic number, so this reader comes last, and raises for other files."""
    header = read_header(mapping)
    layouts, plane_names, metadata = from_entries(header)

    def view(entry: str, layout: Layout) -> Array:
        return view_of_buffer(get_tensor_class(), mapping, *layout, header.offsets[entry])

    def tensor(name: str, layout: AnyLayout) -> Any:
        try:
            if isinstance(layout, Layout):
                return view(name, layout)
            names = plane_names[name]
            return layout.assemble({r: view(names[r], p) for r, p in layout.planes.items()})
        except (TypeError, ValueError) as error:
            cause = "its parts do not match its scheme: " if isinstance(error, TypeError) else ""
            with blaming(f"{path}: tensor {quoted(name)}"):
                raise ValueError(f"{cause}{error}") from None

    release = partial(drop_pages, mapping)
    tensors = [stored_tensor(*each, partial(tensor, *each), release) for each in layouts.items()]
    return TensorFile(path, "safetensors", tensors, metadata, _sizes(header.entries))


def write(
    file: BinaryIO,
    layouts: Mapping[str, AnyLayout],
    metadata: Mapping[str, str],
    produce: Callable[[str], Any],
    guarded: bool = False,
) -> dict[str, int]:
    """Other programs' model loaders refuse a `guarded` file that holds codes; see `to_entries`."""
    if METADATA in layouts:
        raise ValueError(f"safetensors reserves the name {METADATA!r}")
    if KEY in metadata:
        raise ValueError(f"the metadata key {KEY!r} is reserved")
    contents = Contents(dict(layouts), name_planes(layouts, guarded), dict(metadata))
    entries, full_metadata = to_entries(contents, guarded)
    header, offsets = encode_header(entries, full_metadata)
    file.write(header)

    def write_tensor(name: str, value: Any) -> None:
        if layout_of(value) != layouts[name]:
            raise RuntimeError(f"{name!r} is {layout_of(value)}, not the planned {layouts[name]}")
        if isinstance(value, Array):
            file.seek(offsets[name])
            file.write(to_bytes(moved(value, device("cpu"))))
            return
        for role, plane in stored_planes(value).items():
            file.seek(offsets[contents.plane_names[name][role]])
            on_host = moved(plane, device("cpu"))
            file.write(to_bytes(on_host) if plane.ndim else numpy.float64(to_scalar(on_host)).data)

    for name in layouts:
        write_tensor(name, produce(name))
    return _sizes(entries)


def _sizes(entries: Mapping[str, Layout]) -> dict[str, int]:
    return {name: layout.nbytes for name, layout in entries.items()}
