"""From a path to the files behind it, and the tensors in each."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import tensorcore as tc
from tensorcore._cli.numpy_files import numpy_sources
from tensorcore._cli.sources import Source, stored_source
from tensorcore._interop.checkpoint import Shard, open_checkpoint
from tensorcore._interop.mapped_files import drop_pages
from tensorcore._interop.shards import INDEX_SUFFIX, SUFFIX, Index, files_ending


class InputFile(NamedTuple):
    path: Path
    sources: list[Source]
    metadata: dict[str, str]


def open_inputs(path: Path, raw_dtype: str | None) -> tuple[list[InputFile], Index | None]:
    if not path.is_dir():
        arrays = numpy_sources(path, None if raw_dtype is None else tc.dtype(raw_dtype))
        if arrays is not None:
            return [InputFile(path, arrays, {})], None
    elif not files_ending(path, SUFFIX, INDEX_SUFFIX):
        paths = files_ending(path, ".npy", ".npz")
        if paths:
            return [file for inner in paths for file in open_inputs(inner, raw_dtype)[0]], None
    shards, index = open_checkpoint(path)
    return [InputFile(shard.path, _sources(shard), shard.metadata) for shard in shards], index


def _sources(shard: Shard) -> list[Source]:
    release = partial(drop_pages, shard.mapping)
    return [
        stored_source(name, layout, partial(shard.read, tc.Tensor, name), release)
        for name, layout in shard.layouts.items()
    ]
