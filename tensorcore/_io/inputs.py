"""From a path to the files behind it, in any container, and the tensors in each."""

from functools import partial
from pathlib import Path

from tensorcore._dtypes.registry import dtype
from tensorcore._io.checkpoint import Shard, open_checkpoint
from tensorcore._io.mapped_files import drop_pages
from tensorcore._io.numpy_files import numpy_tensors
from tensorcore._io.shards import Index, checkpoint_files, files_ending
from tensorcore._io.stored import TensorFile, stored_tensor
from tensorcore._ops.exchange.importing import get_tensor_class


def open_inputs(path: Path, raw_dtype: str | None = None) -> tuple[list[TensorFile], Index | None]:
    """`raw_dtype` names the format of a NumPy file's anonymous bytes."""
    if not path.is_dir():
        arrays = numpy_tensors(path, None if raw_dtype is None else dtype(raw_dtype))
        if arrays is not None:
            return [TensorFile(path, arrays, {})], None
    elif not checkpoint_files(path):
        paths = files_ending(path, ".npy", ".npz")
        if paths:
            return [file for inner in paths for file in open_inputs(inner, raw_dtype)[0]], None
    shards, index = open_checkpoint(path)
    return [_tensor_file(shard) for shard in shards], index


def _tensor_file(shard: Shard) -> TensorFile:
    release = partial(drop_pages, shard.mapping)
    tensors = [
        stored_tensor(name, layout, partial(shard.read, get_tensor_class(), name), release)
        for name, layout in shard.layouts.items()
    ]
    return TensorFile(shard.path, tensors, shard.metadata)
