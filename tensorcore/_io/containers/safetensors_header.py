"""A safetensors file's header: a length, then that much JSON. The data follows."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorcore._dtypes.registry import dtype
from tensorcore._io.file_errors import blaming, other_kind, quoted
from tensorcore._io.layouts import Layout, checked_shape

MAX_HEADER_BYTES = 100_000_000
METADATA = "__metadata__"

FORMATS = {
    "BOOL": dtype("bool"),
    **{f"I{bits}": dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": dtype("bfloat16"),
    "C64": dtype("complex64"),
    "F4": dtype("float4_e2m1fn"),
    "F6_E2M3": dtype("float6_e2m3fn"),
    "F6_E3M2": dtype("float6_e3m2fn"),
    "F8_E4M3": dtype("float8_e4m3fn"),
    "F8_E4M3FNUZ": dtype("float8_e4m3fnuz"),
    "F8_E5M2": dtype("float8_e5m2"),
    "F8_E5M2FNUZ": dtype("float8_e5m2fnuz"),
    "F8_E8M0": dtype("float8_e8m0fnu"),
}
TYPE_NAMES = {format: name for name, format in FORMATS.items()}


class Header(NamedTuple):
    entries: dict[str, Layout]
    offsets: dict[str, int]  # from the start of the file
    metadata: dict[str, str]


def encode_header(
    entries: Mapping[str, Layout], metadata: Mapping[str, str]
) -> tuple[bytes, dict[str, int]]:
    """The bytes before the data, and where in the file each entry goes."""
    spans, end = {}, 0
    # The container allows no gaps, so only the order can align entries: sizes that are
    # multiples of 8 go first, then those of 4 and 2.
    for name in sorted(
        entries, key=lambda name: -min(entries[name].nbytes & -entries[name].nbytes, 8)
    ):
        spans[name] = (end, end := end + entries[name].nbytes)
    fields: dict[str, object] = {METADATA: dict(metadata)} if metadata else {}
    for name, (format, shape) in entries.items():
        fields[name] = {"dtype": TYPE_NAMES[format], "shape": shape, "data_offsets": spans[name]}
    try:
        text = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError as error:
        nearby = error.object[max(error.start - 30, 0) : error.end + 30]
        raise ValueError(f"a name or the metadata is not valid Unicode: {quoted(nearby)}") from None
    text += b" " * (-(8 + len(text)) % 64)
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"the names and metadata take {len(text):,} bytes; "
            f"safetensors allows {MAX_HEADER_BYTES:,}"
        )
    header = len(text).to_bytes(8, "little") + text
    return header, {name: len(header) + span[0] for name, span in spans.items()}


def read_header(file: memoryview) -> Header:
    """The header, checked against the file's size."""
    start = 8 + _header_length(file)
    with blaming("the header is damaged"):
        fields = parse_object(bytes(file[8:start]))
        metadata = fields.pop(METADATA, None)
        metadata = {} if metadata is None else metadata
        if not isinstance(metadata, dict) or not all(type(v) is str for v in metadata.values()):
            raise ValueError(f"{METADATA} must map strings to strings")
    entries, offsets = {}, {}
    for name, entry in fields.items():
        try:
            entries[name], begin = _parse_entry(entry)
        except ValueError:  # entering `blaming` for every tensor would add a tenth to loading
            with blaming(f"tensor {quoted(name)}"):
                raise
        offsets[name] = start + begin
    header = Header(entries, offsets, metadata)
    _check_coverage(header, start, len(file))
    return header


def parse_object(text: bytes | str) -> dict[str, Any]:
    """A JSON object in which no key repeats."""
    try:
        parsed = json.loads(text, object_pairs_hook=_without_duplicates)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    if not isinstance(parsed, dict):
        raise ValueError("it is not a JSON object")
    return parsed


def field(record: object, key: str, *kinds: type) -> Any:
    """A member of a JSON object, which must have one of these types."""
    if not isinstance(record, dict) or key not in record:
        raise ValueError(f"{key!r} is missing")
    if type(record[key]) not in kinds:
        raise ValueError(f"{key!r} cannot be {quoted(record[key])}")
    return record[key]


def _header_length(file: memoryview) -> int:
    length = int.from_bytes(file[:8], "little")
    opens_object = bytes(file[8:72]).lstrip().startswith(b"{")
    # A true length can begin like another kind of file: 640 is a pickle's first two bytes.
    if not opens_object or length > MAX_HEADER_BYTES:
        if kind := other_kind(bytes(file[:64])):
            raise ValueError(f"it is {kind}")
        if len(file) <= 8:
            raise ValueError(f"the file is truncated: {len(file)} bytes cannot hold a header")
        if not opens_object:
            raise ValueError("it is not a safetensors file, or its header is damaged")
        raise ValueError(
            f"the header is too large: it claims {length:,} bytes, "
            f"and the limit is {MAX_HEADER_BYTES:,}"
        )
    if 8 + length > len(file):
        raise ValueError(
            f"the file is truncated: its header alone takes {8 + length:,} bytes, "
            f"but it has {len(file):,}"
        )
    return length


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {quoted(key)} is a duplicate")
        members[key] = value
    return members


def _parse_entry(entry: object) -> tuple[Layout, int]:
    type_name, span = field(entry, "dtype", str), field(entry, "data_offsets", list)
    if type_name not in FORMATS:
        raise ValueError(f"the dtype {quoted(type_name)} is unknown")
    layout = Layout(FORMATS[type_name], checked_shape(field(entry, "shape", list)))
    if [type(offset) for offset in span] != [int, int] or not 0 <= span[0] <= span[1] < 2**64:
        raise ValueError(f"the offsets {quoted(span)} are not valid")
    if layout.bits % 8:
        raise ValueError(f"{type_name} of shape {list(layout.shape)} does not fill whole bytes")
    if layout.nbytes != span[1] - span[0]:
        raise ValueError(
            f"{type_name} of shape {quoted(list(layout.shape))} does not match its offsets, "
            f"which span {span[1] - span[0]:,} bytes"
        )
    return layout, span[0]


def _check_coverage(header: Header, end: int, file_size: int) -> None:
    spans = [(header.offsets[name], entry.nbytes, name) for name, entry in header.entries.items()]
    for begin, nbytes, name in sorted(spans):
        if begin != end:
            fault = "overlap another tensor's" if begin < end else "leave a gap before it"
            raise ValueError(f"tensor {quoted(name)}: its offsets {fault}")
        end += nbytes
    if end > file_size:
        raise ValueError(
            f"the file is truncated: its offsets reach byte {end:,}, but it has {file_size:,}"
        )
    if end < file_size:
        raise ValueError(f"the offsets leave {file_size - end:,} extra bytes at the file's end")
