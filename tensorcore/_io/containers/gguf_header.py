"""A GGUF file's header: its metadata, then each tensor's name, shape, type and offset.

Reading takes all that the format's document allows. Writing keeps to llama.cpp's stricter reader.
"""

import struct
from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

from tensorcore._io.containers.gguf_types import TensorType, numbered_type
from tensorcore._io.containers.gguf_values import (
    MAX_HEADER_BYTES,
    MAX_ITEMS,
    Cursor,
    encode_string,
    encode_value,
)
from tensorcore._io.file_errors import blaming, quoted

MAGIC = b"GGUF"
VERSION = 3
ALIGNMENT = "general.alignment"
MAX_AXES = 4
MAX_NAME_BYTES = 63
# Of tensors, and of keys. A model has a few thousand of one and a hundred of the other.
MAX_ENTRIES = 1 << 16
_MAX_VALUES = 1 << 56
_CHECKED_GAP_BYTES = 4096


class Entry(NamedTuple):
    """`shape` is in NumPy's order, the reverse of the file's."""

    type: TensorType
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return self.type.size(self.shape)


class Header(NamedTuple):
    entries: dict[str, Entry]
    offsets: dict[str, int]  # from the start of the file
    metadata: dict[str, Any]


def read_header(file: memoryview) -> Header:
    """The header, checked against the file's size."""
    cursor = Cursor(file)
    cursor.take(len(MAGIC))
    _check_version(cursor.unsigned(4))
    tensor_count, key_count = cursor.unsigned(8), cursor.unsigned(8)
    if max(tensor_count, key_count) > MAX_ENTRIES:
        raise ValueError(
            f"the header is damaged: it claims {tensor_count:,} tensors and {key_count:,} keys, "
            f"and the limit is {MAX_ENTRIES:,} of each"
        )
    values = _read_named(cursor, key_count, "key", Cursor.value)
    records = _read_named(cursor, tensor_count, "tensor", _read_entry)
    alignment = _read_alignment(values[ALIGNMENT]()) if ALIGNMENT in values else 32
    start = cursor.position + -cursor.position % alignment
    end = _check_offsets(records, alignment, start, file)
    if start + end < len(file) and _has_another_entry(cursor):
        raise ValueError(f"the header is damaged: it counts {tensor_count:,} tensors, but has more")
    return Header(
        {name: entry for name, (entry, _) in records.items()},
        {name: start + offset for name, (_, offset) in records.items()},
        {key: build() for key, build in values.items()},
    )


def _check_version(version: int) -> None:
    if version and not version & 0xFFFF:
        raise ValueError("it is a big-endian GGUF file; convert it with gguf-convert-endian")
    if version not in (2, 3):
        raise ValueError(f"it is GGUF version {version}, and only versions 2 and 3 are read")


def _read_named(
    cursor: Cursor, count: int, noun: str, read: Callable[[Cursor], Any]
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for _ in range(count):
        name = cursor.name()
        try:
            if name in found:
                raise ValueError("the header has it twice")
            found[name] = read(cursor)
        except ValueError:
            with blaming(f"{noun} {quoted(name)}"):
                raise
    return found


def _read_entry(cursor: Cursor) -> tuple[Entry, int]:
    ndim = cursor.unsigned(4)
    if ndim > MAX_AXES:
        raise ValueError(f"it claims {ndim:,} axes, and GGUF allows {MAX_AXES}")
    *lengths, number, offset = struct.unpack(f"<{ndim}QIQ", cursor.take(8 * ndim + 12))
    entry = Entry(numbered_type(number), tuple(reversed(lengths)))
    if prod(filter(None, lengths)) >= _MAX_VALUES:
        raise ValueError(f"the shape {entry.shape} is too large")
    entry.type.size(entry.shape)
    return entry, offset


def _read_alignment(value: Any) -> int:
    if getattr(value, "dtype", None) != "uint32" or not isinstance(value, int) or not value:
        raise ValueError(f"{ALIGNMENT} must be a uint32 above zero, not {quoted(value)}")
    return value


def _check_offsets(
    records: Mapping[str, tuple[Entry, int]], alignment: int, start: int, file: memoryview
) -> int:
    """Returns where the data ends. A gap may only be zeros: data there means a wrong size."""
    end = 0
    for offset, nbytes, name in sorted((at, e.nbytes, name) for name, (e, at) in records.items()):
        gap = file[start + end : start + min(offset, end + _CHECKED_GAP_BYTES)]
        if offset % alignment:
            fault = f"its offset, {offset:,}, is no multiple of the alignment, {alignment}"
        elif offset < end and nbytes:
            fault = "its bytes overlap another tensor's"
        elif start + offset + nbytes > len(file):
            fault = (
                f"the file is truncated: this tensor ends at byte {start + offset + nbytes:,}, "
                f"but it has {len(file):,}"
            )
        elif bytes(gap).strip(b"\0"):
            fault = "the data before it belongs to no tensor, so a shape, type or offset is wrong"
        else:
            end = max(end, offset + nbytes + -nbytes % alignment)
            continue
        raise ValueError(f"tensor {quoted(name)}: {fault}")
    return end


def _has_another_entry(cursor: Cursor) -> bool:
    """A count that is too low would move the start of the data, and so change every value."""
    try:
        return bool(cursor.name() and _read_entry(cursor))
    except ValueError:
        return False


def check_entry(name: str, entry: Entry) -> None:
    """Refuses a tensor that llama.cpp would."""
    if len(encode_string(name)) - 8 > MAX_NAME_BYTES or "\0" in name:
        raise ValueError(f"a name in GGUF has at most {MAX_NAME_BYTES} bytes, and no NUL")
    if len(entry.shape) > MAX_AXES:
        raise ValueError(f"it has {len(entry.shape)} axes, and GGUF allows {MAX_AXES}")
    entry.type.size(entry.shape)


def encode_header(entries: Mapping[str, Entry], metadata: Mapping[str, Any]) -> tuple[bytes, int]:
    """The header, and the alignment to which it and each tensor are then padded."""
    parts = [struct.pack("<4sIQQ", MAGIC, VERSION, len(entries), len(metadata))]
    alignment, items = 32, 0
    for key, value in metadata.items():
        try:
            encoded = encode_string(key)
            if not 8 < len(encoded) <= 8 + 0xFFFF or "\0" in key:
                raise ValueError("a key in GGUF has 1 to 65,535 bytes, and no NUL")
            data, count = encode_value(value)
            if key == ALIGNMENT:
                alignment = _read_alignment(Cursor(memoryview(data)).value()())
                if alignment.bit_count() != 1:
                    raise ValueError(f"llama.cpp needs a power of two, not {alignment}")
        except (TypeError, ValueError) as error:
            raise type(error)(f"cannot save the key {quoted(key)}: {error}") from None
        parts += encoded, data
        items += count
    offset = 0
    for name, entry in entries.items():
        ndim = len(entry.shape)
        fields = ndim, *reversed(entry.shape), entry.type.number, offset
        parts += encode_string(name), struct.pack(f"<I{ndim}QIQ", *fields)
        offset += entry.nbytes + -entry.nbytes % alignment
    for noun, count, limit in (
        ("tensors", len(entries), MAX_ENTRIES),
        ("keys", len(metadata), MAX_ENTRIES),
        ("items in arrays", items, MAX_ITEMS),
        ("bytes", sum(map(len, parts)), MAX_HEADER_BYTES),
    ):
        if count > limit:
            raise ValueError(f"the header would have {count:,} {noun}; the limit is {limit:,}")
    return b"".join(parts), alignment
