"""An index as a safetensors file. docs/flat-index.md specifies it. Every version must open."""

import json
import math
import os
import re
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.device import Device, device as as_device
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import subview
from tensorcore._index.contents import Contents, Prefilter, chained
from tensorcore._index.ids import MOST_ID, Ids
from tensorcore._index.segments import IndexSegment
from tensorcore._index.storage import Storage, owned, stored
from tensorcore._io.containers import safetensors
from tensorcore._io.containers.safetensors_header import field, parse_object
from tensorcore._io.file_errors import blaming, checked_path, quoted
from tensorcore._io.layouts import layout_of
from tensorcore._io.mapped_files import drop_pages, map_file
from tensorcore._io.output_files import replacing
from tensorcore._ops.devices import allocate_shaped, require_backend
from tensorcore._ops.exchange.exporting import to_native
from tensorcore._ops.exchange.importing import get_tensor_class
from tensorcore._ops.knn.metric import Metric
from tensorcore._ops.knn.operands import FLOAT32, as_matrix, plan_distances
from tensorcore._ops.knn.selection import on_device

KEY = "tensorcore.index"
VERSION = 1
PREFILTER_VERSION = 1  # a prefilter of another version is built again

_CPU = as_device("cpu")
_CHUNK_BYTES = 1 << 24
_PADDING = 64  # the values that kernels may read past the end of a row of terms
_CHECKSUMS = re.compile(rb'"crc32":"([0-9a-f]{8})([0-9a-f]{8})"')
_BLANK = "0" * 16


class Saved(NamedTuple):
    contents: Contents
    storage: Storage
    checksum: int
    verify: Callable[[], None] | None  # reads all the data, if that has not been done


def save(path: str | os.PathLike[str], contents: Contents, storage: Storage) -> None:
    destination = checked_path(path)
    if os.fsdecode(path).endswith(os.sep):
        raise ValueError(f"{os.fsdecode(path)} names a folder; name a file in it")
    # Removed rows must not outlive their removal in a file.
    compact = chained(segment.compacted() for segment in contents.segments)
    tensors, description = _described(contents._replace(chain=compact).prepared(True), storage)
    # Entries of whole cache lines go first, so that they start on one.
    names = sorted(tensors, key=lambda name: tensors[name].nbytes % 64 != 0)
    layouts = {name: layout_of(tensors[name]) for name in names}
    metadata = {"crc32": _BLANK, KEY: json.dumps(description, separators=(",", ":"))}
    with replacing(destination) as file:
        safetensors.write(file, layouts, metadata, tensors.__getitem__)
        file.flush()
        mapping = map_file(Path(file.name))
        header = _header_of(mapping)
        file.seek(header.index(_BLANK.encode()))
        file.write(b"%08x%08x" % (zlib.crc32(header), _data_checksum(mapping, True)))


def _described(contents: Contents, storage: Storage) -> tuple[dict[str, Any], dict[str, Any]]:
    tensors, segments = {}, []
    if storage is not None:
        nothing = allocate_shaped(get_tensor_class(), FLOAT32, (0, contents.width), _CPU)
        tensors["storage"] = stored(nothing, storage)
    for number, segment in enumerate(contents.segments):
        ids, prepared = segment.ids, segment.prepared
        lists = {"ids": ids.listed, "order": ids.order}
        arrays = {role: on_device(each, _CPU) for role, each in lists.items() if each is not None}
        arrays |= {"rows": segment.rows, **(prepared.prefilter if prepared else {})}
        tensors |= {f"{number}.{role}": array for role, array in arrays.items()}
        segments.append({"lowest_id": ids.lowest, "highest_id": ids.highest})
    metric = contents.metric.__getstate__()
    description = {
        "version": VERSION,
        "metric": metric | ({"p": repr(metric["p"])} if "p" in metric else {}),  # JSON has no inf
        "width": contents.width,
        "next_id": contents.next_id,
        "segments": segments,
    }
    if contents.prefilter and (origin := contents.prefilter.origin):
        tensors["centre"] = subview(origin.centre, slice(contents.width))
        description["prefilter"] = {
            "version": PREFILTER_VERSION,
            "precision": contents.prefilter.precision,
            "unit": origin.unit,
        }
    return tensors, description


def _header_of(mapping: memoryview) -> bytes:
    return bytes(mapping[: 8 + int.from_bytes(mapping[:8], "little")])


def _data_checksum(mapping: memoryview, releases: bool = False) -> int:
    checksum = 0
    for start in range(8 + int.from_bytes(mapping[:8], "little"), len(mapping), _CHUNK_BYTES):
        chunk = mapping[start : start + _CHUNK_BYTES]
        checksum = zlib.crc32(chunk, checksum)
        if releases:
            drop_pages(chunk)
    return checksum


def load(
    path: Path, device: Device, verifies: bool = True, copy: Callable[..., Array] | None = None
) -> Saved:
    """Maps the file. `copy(release, plane)`, if given, takes each array out of the map."""
    require_backend(device)
    with blaming(path):
        mapping = map_file(path)
        file = safetensors.read(path, mapping)
        if KEY not in file.metadata:
            raise ValueError("it holds tensors, but no index; tc.load reads those")
        with blaming("the index is damaged"):
            description = parse_object(file.metadata[KEY])
            version = field(description, "version", int)
        if not 1 <= version <= VERSION:
            advice = "; it was written by a newer tensorcore, so upgrade" * (version > VERSION)
            raise ValueError(
                f"the index has format version {quoted(version)}, "
                f"and this release reads version {VERSION}{advice}"
            )
        header = _header_of(mapping)
        found = _CHECKSUMS.search(header)
        blanked = found and header[: found.start(1)] + _BLANK.encode() + header[found.end(2) :]
        if not found or zlib.crc32(blanked or b"") != int(found[1], 16):
            raise ValueError("the index is damaged: its header does not match its checksum")
    checksum, is_copied = int(found[2], 16), copy is not None or device is not _CPU

    def verify() -> None:
        if _data_checksum(mapping, is_copied) != checksum:
            raise ValueError(f"{path}: the index is damaged: its data does not match its checksum")

    if verifies and is_copied:
        verify()
    tensors = {tensor.name: tensor.read() for tensor in file.tensors}
    if copy is not None:
        take_out = partial(copy, partial(drop_pages, mapping))
        tensors = {name: owned(tensor, take_out) for name, tensor in tensors.items()}
    with blaming(f"{path}: the index is damaged"):
        try:
            contents = _contents(description, tensors, device)
        except TypeError as error:
            raise ValueError(str(error)) from None
    example = tensors.get("storage")
    storage = example.scheme if isinstance(example, Encoded) else getattr(example, "dtype", None)
    identity = zlib.crc32(header)
    return Saved(contents, storage, identity, verify if verifies and not is_copied else None)


def _contents(description: dict[str, Any], tensors: dict[str, Any], device: Device) -> Contents:
    keywords = field(description, "metric", dict)
    metric = Metric(**keywords | ({"p": float(keywords["p"])} if "p" in keywords else {}))
    width, next_id = field(description, "width", int), field(description, "next_id", int)
    segments = [
        _segment(record, tensors, number, width, device)
        for number, record in enumerate(field(description, "segments", list))
    ]
    if width < 1 or not max((s.ids.highest for s in segments), default=-1) < next_id <= MOST_ID + 1:
        raise ValueError("its width or its next id is out of range")
    size, prefilter = sum(segment.size for segment in segments), None
    record = description.get("prefilter")
    if segments and record is not None and field(record, "version", int) == PREFILTER_VERSION:
        precision, unit = field(record, "precision", str), field(record, "unit", float)
        plan = plan_distances(metric, [segment.rows for segment in segments])
        if math.frexp(unit)[0] != 0.5 or precision not in ("float32", "tf32", "bfloat16"):
            raise ValueError("its prefilter is not valid")
        if plan.may_multiply:
            backend, centre = backend_of(device), _array(tensors, "centre", "float64", (width,))
            fresh = [backend.new_segment(segment.rows) for segment in segments]
            arrays = [_bounds(tensors, n, *each.rows.shape) for n, each in enumerate(segments)]
            origin = backend.restore_prefilter(plan, fresh, arrays, centre, unit)
            segments = list(map(IndexSegment.with_prepared, segments, fresh))
            prefilter = Prefilter(origin, precision, size)
    return Contents(metric, width, device, chained(segments), size, next_id, prefilter).prepared(
        True
    )


def _segment(
    record: object, tensors: dict[str, Any], number: int, width: int, device: Device
) -> IndexSegment:
    if f"{number}.rows" not in tensors:
        raise ValueError(f"{number}.rows is missing")
    rows = as_matrix(tensors[f"{number}.rows"], f"{number}.rows")
    size, lowest = rows.shape[0], field(record, "lowest_id", int)
    listed, order = (
        to_native(_array(tensors, name, "int64", (size,))) if name in tensors else None
        for name in (f"{number}.ids", f"{number}.order")
    )
    ids = Ids(size, lowest, field(record, "highest_id", int), listed, order)
    has_ids = lowest >= -MOST_ID - 1 and (listed is not None or ids.highest == lowest + size - 1)
    if not size or rows.shape[1] != width or not has_ids:
        raise ValueError(f"segment {number} does not match its description")
    return IndexSegment(rows.to_device(device), ids, is_shared=device is _CPU)


def _bounds(tensors: dict[str, Any], number: int, rows: int, width: int) -> dict[str, Array]:
    has_codes = f"{number}.codes" in tensors
    if not has_codes and f"{number}.terms" not in tensors:
        return {}
    shape = (5 if has_codes else 3, rows + _PADDING)
    arrays = {"terms": _array(tensors, f"{number}.terms", "float32", shape)}
    if has_codes:
        arrays["codes"] = _array(tensors, f"{number}.codes", "int8", (rows * width + 2 * _PADDING,))
    return arrays


def _array(tensors: dict[str, Any], name: str, format: str, shape: tuple[int, ...]) -> Array:
    array = tensors.get(name)
    if not isinstance(array, Array) or (array.dtype.name, array.shape) != (format, shape):
        raise ValueError(f"{name} must be {format} of the shape {shape}")
    return array
