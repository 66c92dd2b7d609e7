"""What the workers of a `ShardedIndex` run: opening a shard, searching it, and merging."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from tensorcore._core.device import device
from tensorcore._core.policy import policy
from tensorcore._core.snapshot import Policy, current_policy
from tensorcore._dtypes.descriptor import DType
from tensorcore._io import npy
from tensorcore._io.checkpoint import Shard
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.mapped_files import map_file
from tensorcore._ops.exporting import to_native
from tensorcore._ops.importing import as_array, get_tensor_class
from tensorcore._ops.search.flat_index import FlatIndex
from tensorcore._ops.search.measuring import as_matrix, format_of
from tensorcore._ops.search.metric import Metric

# Such a thread count describes the caller's machine, and says nothing of a worker's.
_MACHINE_DEFAULTS = ("built in", "TENSORCORE_NUM_THREADS", "OMP_NUM_THREADS")


class Outline(NamedTuple):
    rows: int
    width: int
    dtype: DType | None  # None for quantized rows


class Neighbours(NamedTuple):
    """A row for each query, in rising order of `keys`."""

    distances: NDArray[Any]
    indices: NDArray[Any]
    keys: NDArray[Any]


@dataclass
class ShardFile:
    """A file of rows, and their index once it is used.

    It pickles without the index. So when Dask moves or spills one, the file is opened again, and
    no row crosses the network or is written to a worker's disk.
    """

    path: Path
    tensor: str | None
    metric: Metric
    outline: Outline | None = None
    nbytes: int = 0

    @cached_property
    def index(self) -> FlatIndex | None:
        """None for a file with no rows, whatever their width."""
        stored = _read(self.path, self.tensor)
        rows, outline = None, Outline(0, 0, None)
        if stored.shape[:1] != (0,):
            rows = as_matrix(stored, str(self.path))
            outline = Outline(rows.shape[0], rows.shape[1], format_of(rows))
        self.outline, self.nbytes = outline, stored.nbytes
        # What a closed index held goes back to the system, and not to the allocator's cache.
        with policy(allocator="direct"):
            return None if rows is None else FlatIndex(rows, self.metric)

    def __sizeof__(self) -> int:
        """Dask sends a task to the worker that has the largest of its inputs."""
        return self.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardFile, (self.path, self.tensor, self.metric, self.outline, self.nbytes)


def _read(path: Path, tensor: str | None) -> Any:
    with blaming(path):
        mapping = map_file(path)
        header = npy.header_of_file(mapping)
        if header is not None:
            if header.is_raw:
                raise ValueError("numpy.save did not record the format of its values; use tc.save")
            try:
                return as_array(get_tensor_class(), header.array(mapping), None, device("cpu"))
            except TypeError as error:
                raise ValueError(str(error)) from None
    file = Shard(path)
    names = list(file.layouts)
    if tensor is None and len(names) != 1:
        raise ValueError(f"{path} holds the tensors {quoted(names)}; choose one with tensor=")
    if tensor is not None and tensor not in names:
        raise ValueError(f"{path} has no tensor {tensor!r}, only {quoted(names)}")
    return file.read(get_tensor_class(), names[0] if tensor is None else tensor)


def run_under(snapshot: Policy, function: Any, *arguments: Any) -> Any:
    if dict(snapshot._sources)["threads"] in _MACHINE_DEFAULTS:
        snapshot = replace(snapshot, threads=current_policy("cpu").threads)
    return snapshot.run(function, *arguments)


def open_shard(path: Path, tensor: str | None, metric: Metric) -> ShardFile:
    shard = ShardFile(path, tensor, metric)
    _ = shard.index
    return shard


def outline_shard(shard: ShardFile) -> Outline | None:
    return shard.outline


def search_shard(
    shard: ShardFile, expected: Outline, first_row: int, queries: Any, k: int, mask: Any
) -> Neighbours:
    index = shard.index
    if index is None or shard.outline != expected:
        raise ValueError(f"{shard.path} has changed since the index was made; make a new one")
    distances, indices, keys = map(to_native, index._ranked(queries, k, mask))
    return Neighbours(distances, indices + first_row, keys)


def merge_neighbours(k: int, *parts: Neighbours) -> Neighbours:
    """The parts are in the order of their rows, so a stable sort leaves ties by lower index."""
    joined = Neighbours(*(numpy.concatenate(field, axis=1) for field in zip(*parts, strict=True)))
    order = numpy.argsort(joined.keys, axis=1, kind="stable")[:, :k]
    return Neighbours(*(numpy.take_along_axis(field, order, axis=1) for field in joined))
