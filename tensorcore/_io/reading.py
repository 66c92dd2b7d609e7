"""From a path to the files behind it, each opened by the `Reader` of its container."""

from collections.abc import MutableMapping, Sequence
from functools import partial
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

from tensorcore._core.device import Device, device as as_device
from tensorcore._dtypes.registry import dtype
from tensorcore._io.containers import gguf, safetensors
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.hub import local_path
from tensorcore._io.lazy_tensors import LazyTensors, Pending, read_to
from tensorcore._io.mapped_files import map_file
from tensorcore._io.protocols import Reader, TensorFile
from tensorcore._io.shards import (
    Index,
    checkpoint_files,
    files_ending,
    find_shards,
    is_index,
    is_standard_name,
)
from tensorcore._io.splits import with_other_splits
from tensorcore._ops.devices import require_backend

# The containers of checkpoints. safetensors takes any file, so it stays last.
READERS: tuple[Reader, ...] = (gguf.read, safetensors.read)


def open_file(path: Path, others: Sequence[Reader] = ()) -> TensorFile:
    """The file's first bytes choose among `others` and READERS; its name does not matter."""
    with blaming(path):
        mapping = map_file(path)
        return next(file for read in (*others, *READERS) if (file := read(path, mapping)))


def load(path: str | PathLike[str], device: Device | str) -> MutableMapping[str, Any]:
    """GGUF's blocks must be repacked, so its tensors wait until they are asked for."""
    files, place = open_checkpoint(path)[0], as_device(device)
    tensors = [tensor for file in files for tensor in file.tensors]
    if any(file.container == "gguf" for file in files):
        require_backend(place)
        return LazyTensors({tensor.name: Pending(tensor, place) for tensor in tensors})
    return {tensor.name: read_to(tensor, place) for tensor in tensors}


def open_inputs(path: Path, raw_dtype: str | None = None) -> tuple[list[TensorFile], Index | None]:
    """A checkpoint, or NumPy's files. `raw_dtype` names the format of their anonymous bytes."""
    from tensorcore._io.containers.numpy_files import declared, read_npy, read_npz

    if path.is_dir():
        paths = [] if checkpoint_files(path) else files_ending(path, ".npy", ".npz")
    else:
        paths = [] if is_index(path) else [path]
    if not paths:
        return open_checkpoint(path)
    name_raw = partial(declared, None if raw_dtype is None else dtype(raw_dtype))
    readers = [partial(read, name_raw=name_raw) for read in (read_npz, read_npy)]
    return _with_splits([open_file(each, readers) for each in paths]), None


def open_checkpoint(path: str | PathLike[str]) -> tuple[list[TensorFile], Index | None]:
    """Every header is read and checked, and none of the data."""
    paths, index = find_shards(local_path(path))
    shards = _with_splits([open_file(shard_path) for shard_path in paths])
    _check_distinct(path, shards)
    if index is None:
        _check_one_copy(path, shards)
        return shards, None
    held = {shard.path.name: {*shard.entries, *_names(shard)} for shard in shards}
    for name, file_name in index.weight_map.items():
        if name not in held[file_name]:
            raise ValueError(f"{index.path}: {quoted(name)} is missing from {file_name}")
    return shards, index


def _with_splits(files: list[TensorFile]) -> list[TensorFile]:
    if len(files) != 1 or files[0].container != "gguf":
        return files
    shards = with_other_splits(files[0], open_file)
    _check_distinct(files[0].path, shards)
    return gguf.with_scales_joined(shards)


def _check_distinct(path: object, shards: list[TensorFile]) -> None:
    homes: dict[str, TensorFile] = {}
    for shard in shards:
        for name in _names(shard):
            if homes.setdefault(name, shard) is not shard:
                raise ValueError(
                    f"{path}: both {homes[name].path.name} and {shard.path.name} hold "
                    f"{quoted(name)}, so they are not shards of one model; name one file"
                )


def _names(file: TensorFile) -> list[str]:
    return [tensor.name for tensor in file.tensors]


def _check_one_copy(path: object, shards: list[TensorFile]) -> None:
    """One model under two tools' names has tensors of just the same sizes."""

    def sizes(group: list[TensorFile]) -> list[int]:
        return sorted(prod(t.layout.shape) for shard in group for t in shard.tensors if t.layout)

    standard = [shard for shard in shards if is_standard_name(shard.path)]
    expected = sizes(standard)
    for shard in shards:
        if shard not in standard and len(set(expected)) > 1 and sizes([shard]) == expected:
            raise ValueError(
                f"{path}: {shard.path.name} and {standard[0].path.name} seem to be two copies "
                "of one model; name one file"
            )
