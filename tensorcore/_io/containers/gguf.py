"""The `Reader` and `Writer` of GGUF files."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy

from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_buffer, view_of_numpy
from tensorcore._core.device import device
from tensorcore._core.encoded import Encoded
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._io.containers.gguf_blocks import to_blocks, to_planes
from tensorcore._io.containers.gguf_header import (
    MAGIC,
    Entry,
    check_entry,
    encode_header,
    read_header,
)
from tensorcore._io.containers.gguf_types import NVFP4, TYPES, writable_type
from tensorcore._io.file_errors import blaming, other_kind, quoted
from tensorcore._io.layouts import AnyLayout, Layout, layout_of, quantized_layout
from tensorcore._io.mapped_files import drop_pages
from tensorcore._io.protocols import RawArray, StoredTensor, TensorFile, Verbatim
from tensorcore._io.shards import is_gguf
from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.exchange.exporting import to_bytes, to_scalar
from tensorcore._ops.exchange.importing import get_tensor_class
from tensorcore._quant.schemes import Scheme

_FLOAT32 = TYPES["float32"]
# By id, the bytes behind each live tensor that encoding would not give back.
_SOURCES: dict[int, Verbatim] = {}


def read(path: Path, mapping: memoryview) -> TensorFile | None:
    if not MAGIC.startswith(mapping[:4]):
        is_other = other_kind(bytes(mapping[:64])) or bytes(mapping[8:9]) == b"{"
        if is_gguf(path) and not is_other:
            raise ValueError("it is not a GGUF file, or is damaged: its magic number is wrong")
        return None
    header = read_header(mapping)
    arrays = {
        name: RawArray(entry.type.name, entry.shape, mapping[at : at + entry.nbytes])
        for (name, entry), at in zip(header.entries.items(), header.offsets.values(), strict=True)
    }
    tensors = [_stored(path, Verbatim(name, {name: array})) for name, array in arrays.items()]
    sizes = {name: len(array.data) for name, array in arrays.items()}
    return with_scales_joined([TensorFile(path, "gguf", tensors, header.metadata, sizes)])[0]


def with_scales_joined(files: list[TensorFile]) -> list[TensorFile]:
    """Makes one tensor of each NVFP4 tensor and its scale, which may be in another shard."""
    sources = [tensor.verbatim for file in files for tensor in file.tensors if tensor.verbatim]
    arrays = {source.name: source.array for source in sources if len(source.arrays) == 1}
    scales = {name: scale for name in arrays if (scale := _find_scale(name, arrays))}
    places, joined = {name: at for at, name in enumerate(arrays)}, set(scales.values())

    def with_scale(path: Path, tensor: StoredTensor) -> StoredTensor:
        if tensor.name not in scales:
            return tensor
        parts = sorted((tensor.name, scales[tensor.name]), key=places.__getitem__)
        return _stored(path, Verbatim(tensor.name, {part: arrays[part] for part in parts}))

    return [
        file._replace(
            tensors=[with_scale(file.path, t) for t in file.tensors if t.name not in joined]
        )
        for file in files
    ]


def _scale_name(name: str) -> str:
    return f"{name.removesuffix('.weight')}.scale"


def _find_scale(name: str, arrays: Mapping[str, RawArray]) -> str | None:
    """The tensor that scales an NVFP4 one: a float32 for the whole, or for each expert."""
    if arrays[name].format != NVFP4.name:
        return None
    counts = (1, prod(arrays[name].shape[:-2]) or 1)
    for other in (_scale_name(name), f"{name}.scale"):
        scale = arrays.get(other)
        if scale and scale.format == _FLOAT32.name and prod(scale.shape) in counts:
            return other
    return None


def _tensor_scales(source: Verbatim) -> Any:
    others = (array for name, array in source.arrays.items() if name != source.name)
    return numpy.frombuffer(b"".join(array.data for array in others), "float32")


def _layout(source: Verbatim) -> AnyLayout:
    name, shape, data = source.array
    return _layout_for(name, shape, (source.nbytes - len(data)) // _FLOAT32.nbytes)


# A model's layers repeat a few shapes.
@lru_cache(256)
def _layout_for(type_name: str, shape: tuple[int, ...], tensor_scales: int) -> AnyLayout:
    format = TYPES[type_name].format
    if isinstance(format, DType):
        return Layout(format, shape)
    if tensor_scales == 1:
        format = format.replace(tensor_scale=True)
    elif tensor_scales:
        # Each row gets its expert's scale as a super-scale.
        format = format.replace(scale=Scheme(format.scale, block=max(shape[-1] // 16, 1)))
    return quantized_layout(format, shape, len(shape) - 1)


def _stored(path: Path, source: Verbatim) -> StoredTensor:
    format, shape, data = source.array
    kind = "integer" if format.startswith("int") else "float"
    read, release = partial(_read, path, source), partial(drop_pages, data)
    return StoredTensor(
        source.name, format, kind, shape, source.nbytes, _layout(source), read, release, source
    )


def _read(path: Path, source: Verbatim) -> Any:
    with blaming(f"{path}: tensor {quoted(source.name)}"):
        value = _decoded(source)
    kind = TYPES[source.array.format]
    if not kind.writable or kind is NVFP4:
        _SOURCES[id(value)] = source
        weakref.finalize(value, _SOURCES.pop, id(value))
    return value


def _decoded(source: Verbatim) -> Any:
    (name, shape, data), layout = source.array, _layout(source)
    if isinstance(layout, Layout):
        return view_of_buffer(get_tensor_class(), data, *layout, 0)
    kind = TYPES[name]
    assert isinstance(kind.format, Scheme)
    planes = to_planes(kind, quantized_layout(kind.format, shape, layout.axis), data)
    drop_pages(data)
    scales = _tensor_scales(source)
    if len(scales) == 1:
        planes["tensor_scale"] = view_of_numpy(get_tensor_class(), scales.reshape(()).copy())
    elif len(scales):
        rows = numpy.empty(layout.planes["super_scales"].shape, "float32")
        rows[...] = scales.reshape(*shape[:-2], 1, 1)
        planes["super_scales"] = view_of_numpy(get_tensor_class(), rows)
    return layout.assemble(planes)


def source_of(value: Array | Encoded) -> Verbatim | None:
    """The bytes that a tensor was decoded from, if they are needed and it still equals them."""
    source = _SOURCES.get(id(value))
    if source is None or isinstance(value, Array):
        return None
    pairs = zip(value.planes().values(), _decoded(source).planes().values(), strict=True)
    same = (numpy.array_equal(to_bytes(now), to_bytes(then)) for now, then in pairs)
    return source if all(same) else None


def _entries(name: str, layout: AnyLayout | Verbatim) -> dict[str, Entry]:
    """What the header lists for one tensor."""
    if isinstance(layout, Verbatim):
        renamed = {} if name == layout.name else dict.fromkeys(layout.arrays, _scale_name(name))
        renamed[layout.name] = name
        arrays = layout.arrays.items()
        return {renamed.get(old, old): Entry(TYPES[a.format], a.shape) for old, a in arrays}
    if isinstance(layout, Layout):
        return {name: Entry(writable_type(layout.dtype), layout.shape)}
    entries = {name: Entry(writable_type(layout.scheme), layout.shape)}
    if layout.axis != len(layout.shape) - 1:
        raise ValueError(f"GGUF's blocks run along the last axis, not along axis {layout.axis}")
    if layout.scheme.tensor_scale:
        # llama.cpp expects one for each expert.
        entries[_scale_name(name)] = Entry(_FLOAT32, (prod(layout.shape[:-2]),))
    return entries


def _all_entries(layouts: Mapping[str, AnyLayout | Verbatim]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for name, layout in layouts.items():
        with blaming(f"cannot save {quoted(name)}"):
            for part, entry in _entries(name, layout).items():
                if part != name and (part in layouts or part in entries):
                    raise ValueError(f"its tensor scale needs the name {quoted(part)}")
                check_entry(part, entry)
                entries[part] = entry
    return entries


def stored_bytes(layout: AnyLayout | Verbatim) -> int:
    """One tensor's size in a file, less its padding."""
    return sum(entry.nbytes for entry in _entries("", layout).values())


def file_size(layouts: Mapping[str, AnyLayout | Verbatim], metadata: Mapping[str, Any]) -> int:
    """The size of what `write` would write. It refuses what `write` would."""
    entries = _all_entries(layouts)
    header, alignment = encode_header(entries, metadata)
    sizes = (len(header), *(entry.nbytes for entry in entries.values()))
    return sum(size + -size % alignment for size in sizes)


def write(
    file: BinaryIO,
    layouts: Mapping[str, AnyLayout | Verbatim],
    metadata: Mapping[str, Any],
    produce: Callable[[str], Any],
) -> dict[str, int]:
    """A `Verbatim` is copied as it is. It is both its tensor's layout and what `produce` gives."""
    entries = _all_entries(layouts)
    header, alignment = encode_header(entries, metadata)

    def write_padded(chunks: Iterable[bytes | memoryview]) -> None:
        file.write(bytes(-sum(map(file.write, chunks)) % alignment))

    def write_tensor(name: str, value: Any) -> None:
        planned = layouts[name]
        if not (value is planned if isinstance(value, Verbatim) else layout_of(value) == planned):
            raise RuntimeError(f"{name!r} does not have its planned layout")
        with blaming(f"cannot save {quoted(name)}"):
            for chunks in _contents(value):
                write_padded(chunks)

    write_padded([header])
    for name in layouts:
        write_tensor(name, produce(name))
    return {name: entry.nbytes for name, entry in entries.items()}


def _contents(value: Array | Encoded | Verbatim) -> Iterator[Iterable[bytes | memoryview]]:
    """The chunks of each of a tensor's entries."""
    if isinstance(value, Verbatim):
        yield from ([array.data] for array in value.arrays.values())
    elif isinstance(value, Array):
        yield [to_bytes(moved(value, device("cpu")))]
    else:
        yield to_blocks(writable_type(value.scheme), value)
        if value.scheme.tensor_scale:
            yield [_as_float32(value.planes()["tensor_scale"]) * prod(value.shape[:-2])]


@in_default_float_mode
def _as_float32(scale: Array) -> bytes:
    exact = to_scalar(scale)
    with numpy.errstate(all="ignore"):
        narrow = numpy.float32(exact)
    if abs(float(narrow) - exact) > abs(exact) * 2**-24:
        raise ValueError(f"its tensor scale, {exact:g}, is outside the range of float32")
    return narrow.tobytes()
