"""What the workers of a `ShardedIndex` run: opening a shard, searching it, and merging."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy

from tensorcore._backend.plans.knn import Neighbours
from tensorcore._core.array import Array
from tensorcore._core.device import device
from tensorcore._core.encoded import planes_of
from tensorcore._core.policy.resolve import policy
from tensorcore._core.policy.snapshot import Policy, current_policy
from tensorcore._dtypes.descriptor import DType
from tensorcore._index import saved
from tensorcore._index.flat_index import FlatIndex
from tensorcore._index.ids import first_repeated
from tensorcore._index.storage import owned
from tensorcore._io.containers.numpy_files import read_npy
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.protocols import TensorFile
from tensorcore._io.reading import open_file
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.exporting import to_bytes, to_native
from tensorcore._ops.exchange.importing import as_array, get_tensor_class
from tensorcore._ops.knn.metric import Metric
from tensorcore._ops.knn.operands import FLOAT64, as_matrix, format_of
from tensorcore._ops.knn.radius import Matches

_T = TypeVar("_T")

# Such a thread count describes the caller's machine, and says nothing of a worker's.
_MACHINE_DEFAULTS = ("built in", "TENSORCORE_NUM_THREADS", "OMP_NUM_THREADS")
_CHUNK_BYTES = 1 << 24


class Outline(NamedTuple):
    """What identifies a shard's rows when its file is read again."""

    rows: int
    width: int
    dtype: DType | None  # None for quantized rows
    checksum: int
    # Only a saved index has these. Other rows are numbered by their place among all the files'.
    metric: Metric | None = None
    id_range: tuple[int, int] | None = None


class Filter(NamedTuple):
    """A shard's share of a search's filters."""

    mask: Any = None
    among: Any = None


@dataclass(frozen=True)
class _Opened:
    index: FlatIndex | None  # None for a file with no rows, whatever their width
    outline: Outline
    stamp: object  # of the file, before it was read


@dataclass
class ShardFile:
    """A file of rows, and their index once it is used.

    It pickles without the index. So when Dask moves or spills one, the file is opened again, and
    no row crosses the network or is written to a worker's disk.
    """

    path: Path
    tensor: str | None
    metric: Metric | None  # None is a saved index's own, or l2
    copy: bool
    outline: Outline | None = None  # as it was first found
    nbytes: int = 0
    _opened: _Opened | None = None

    def open(self) -> _Opened:
        opened = self._opened
        if opened is None or self.is_stale(opened):
            opened = self._opened = self._read()
        return opened

    def is_stale(self, opened: _Opened) -> bool:
        """Mapped rows change with their file."""
        return not self.copy and _stamp(self.path) != opened.stamp

    def _read(self) -> _Opened:
        stamp, file = _stamp(self.path), open_file(self.path, [read_npy])
        is_index = saved.KEY in file.metadata
        # What a closed index held goes back to the system, and not to the allocator's cache.
        with policy(allocator="direct"):
            index, outline = self._read_index(file) if is_index else self._read_rows(file)
        if _stamp(self.path) != stamp:
            raise ValueError(f"{self.path} changed while it was being read")
        return _Opened(index, outline, stamp)

    def _read_rows(self, file: TensorFile) -> tuple[FlatIndex | None, Outline]:
        stored, release = _mapped(file, self.tensor)
        self.nbytes = stored.nbytes
        if stored.shape[:1] == (0,):
            return None, Outline(0, 0, None, 0)
        rows = as_matrix(stored, str(self.path))
        rows = owned(rows, partial(_unmapped, release)) if self.copy else rows
        index = FlatIndex(rows, self.metric or "l2", copy=False)
        return index, Outline(rows.shape[0], rows.shape[1], format_of(rows), _checksum(rows))

    def _read_index(self, file: TensorFile) -> tuple[FlatIndex | None, Outline]:
        self.nbytes = sum(tensor.nbytes for tensor in file.tensors)
        loaded = saved.load(self.path, device("cpu"), copy=_unmapped if self.copy else None)
        index = FlatIndex._of(loaded)
        segments = index._contents.segments
        if not segments:
            return None, Outline(0, 0, None, 0, index.metric)
        formats = [format_of(segment.rows) for segment in segments]
        format = FLOAT64 if FLOAT64 in formats else formats[0]
        ids = min(s.ids.lowest for s in segments), max(s.ids.highest for s in segments)
        return index, Outline(len(index), index.width, format, loaded.checksum, index.metric, ids)

    def __sizeof__(self) -> int:
        """Dask sends a task to the worker that has the largest of its inputs."""
        return self.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.path, self.tensor, self.metric, self.copy, self.outline, self.nbytes)
        return ShardFile, arguments


def _stamp(path: Path) -> object:
    """Compared only on one machine: a worker's own replica of a file has another."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _chunks(plane: Array) -> Iterator[Any]:
    """Indices that cut a plane into chunks of rows."""
    if plane.ndim == 0:
        yield ...
        return
    step = max(1, _CHUNK_BYTES * plane.shape[0] // plane.nbytes)
    for start in range(0, plane.shape[0], step):
        yield slice(start, start + step)


def _unmapped(release: Callable[[], None], plane: Any) -> Any:
    """A copy. Dask counts mapped pages as the worker's memory, so they are dropped on the way."""
    if plane.nbytes <= _CHUNK_BYTES:
        return copied(plane)
    out: Any = allocate_shaped(type(plane), plane.dtype, plane.shape, plane.device)
    for chunk in _chunks(plane):
        out[chunk] = plane[chunk]
        release()
    return out


def _checksum(rows: Any) -> int:
    encoding: tuple[object, ...] = () if isinstance(rows, Array) else (rows.axis, rows.scheme.block)
    if encoding and not rows.scheme.is_simple:
        encoding += (rows.scheme,)  # whose codebook and super-blocks no plane shows
    checksum = zlib.crc32(repr(encoding).encode())
    planes: list[Any] = planes_of(rows)
    for plane in planes:
        checksum = zlib.crc32(plane.dtype.name.encode(), checksum)
        for chunk in _chunks(plane):
            checksum = zlib.crc32(to_bytes(plane[chunk]), checksum)
    return checksum


def _mapped(file: TensorFile, tensor: str | None) -> tuple[Any, Callable[[], None]]:
    """The rows, and a function that unmaps their pages."""
    path, names = file.path, [stored.name for stored in file.tensors]
    if tensor is None and len(names) != 1:
        raise ValueError(f"{path} holds the tensors {quoted(names)}; choose one with tensor=")
    if file.container == "npy":
        (stored,) = file.tensors
        try:
            with blaming(path):
                values = as_array(get_tensor_class(), stored.read(), None, device("cpu"))
        except TypeError as error:
            raise ValueError(f"{path}: {error}") from None
        return values, stored.release
    if tensor is not None and tensor not in names:
        raise ValueError(f"{path} has no tensor {tensor!r}, only {quoted(names)}")
    stored = file.tensors[0 if tensor is None else names.index(tensor)]
    return stored.read(), stored.release


def run_under(snapshot: Policy, function: Any, *arguments: Any) -> Any:
    if dict(snapshot._sources)["threads"] in _MACHINE_DEFAULTS:
        snapshot = replace(snapshot, threads=current_policy("cpu").threads)
    return snapshot.run(function, *arguments)


def open_shard(path: Path, tensor: str | None, metric: Metric | None, copy: bool) -> ShardFile:
    shard = ShardFile(path, tensor, metric, copy)
    shard.outline = shard.open().outline
    return shard


def outline_shard(shard: ShardFile) -> Outline | None:
    return shard.outline


def _on_shard(shard: ShardFile, expected: Outline, call: Callable[[FlatIndex], _T]) -> _T:
    opened = shard.open()
    if opened.index is not None and opened.outline == expected:
        result = call(opened.index)
        if not shard.is_stale(opened):
            return result
    raise ValueError(f"{shard.path} has changed since the index was made; make a new one")


def shard_ids(shard: ShardFile, expected: Outline, first_id: int) -> Any:
    return _on_shard(shard, expected, lambda index: to_native(index.ids) + first_id)


def find_shared_id(*ids: Any) -> tuple[int, list[int]] | None:
    """An id that several of these lists have, and which they are."""
    repeated = first_repeated(numpy.sort(numpy.concatenate(ids)))
    if repeated is None:
        return None
    return repeated, [number for number, own in enumerate(ids) if repeated in own]


def _on_host(found: Neighbours, first_id: int) -> Neighbours:
    distances, indices, scores = map(to_native, found)
    return Neighbours(distances, indices + first_id, scores)


def search_shard(
    shard: ShardFile, expected: Outline, first_id: int, queries: Any, k: int, only: Filter | None
) -> Neighbours:
    """As many neighbours as qualify, up to `k`."""
    mask, among = only or Filter()
    found = _on_shard(shard, expected, lambda index: index._ranked(queries, k, mask, among, True))
    return _on_host(found, first_id)


def match_shard(
    shard: ShardFile,
    expected: Outline,
    first_id: int,
    queries: Any,
    radius: float,
    limit: int,
    only: Filter | None,
) -> Matches:
    arguments = (queries, radius, *(only or Filter()), limit)
    offsets, found = _on_shard(shard, expected, lambda index: index._matched(*arguments, True))
    return Matches(to_native(offsets), _on_host(found, first_id))


def count_matches(*parts: Matches) -> int:
    return sum(int(part.offsets[-1]) for part in parts)


def merge_neighbours(k: int, *parts: Neighbours) -> Neighbours:
    joined = Neighbours(*(numpy.concatenate(plane, axis=1) for plane in zip(*parts, strict=True)))
    order = numpy.lexsort((joined.indices, joined.scores), axis=1)[:, :k]
    return Neighbours(*(numpy.take_along_axis(plane, order, axis=1) for plane in joined))


def merge_matches(*parts: Matches) -> Matches:
    """The scores are left out, since the result goes to the caller."""
    planes = zip(*(part.found for part in parts), strict=True)
    distances, ids, scores = map(numpy.concatenate, planes)
    counts = [numpy.diff(part.offsets) for part in parts]
    queries = numpy.concatenate([numpy.arange(len(own)).repeat(own) for own in counts])
    order = numpy.lexsort((ids, scores, queries))
    return Matches(
        sum(part.offsets for part in parts), Neighbours(distances[order], ids[order], None)
    )
