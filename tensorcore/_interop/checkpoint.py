"""Reading a checkpoint: its files, mapped, and the tensors in them."""

from pathlib import Path
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_buffer
from tensorcore._interop.input_files import blaming, map_file, quoted
from tensorcore._interop.safetensors import read_header
from tensorcore._interop.shards import Index, find_shards


class Shard:
    """One safetensors file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with blaming(path):
            self.mapping = map_file(path)
            self.header = read_header(self.mapping)
            self.layouts, self.metadata = self.header.entries, self.header.metadata

    def read(self, cls: type[Array], name: str) -> Any:
        """A tensor of class `cls` over the file's own bytes."""
        with blaming(f"{self.path}: tensor {quoted(name)}"):
            return view_of_buffer(cls, self.mapping, *self.layouts[name], self.header.offsets[name])


def open_checkpoint(path: Path) -> tuple[list[Shard], Index | None]:
    """Every header is read and checked, and none of the data."""
    paths, index = find_shards(path)
    shards = [Shard(shard_path) for shard_path in paths]
    homes: dict[str, Shard] = {}
    for shard in shards:
        for name in shard.layouts:
            if homes.setdefault(name, shard) is not shard:
                raise ValueError(
                    f"{path}: both {homes[name].path.name} and {shard.path.name} hold "
                    f"{quoted(name)}, so they are not shards of one model; name one file"
                )
    if index is not None:
        entries = {shard.path.name: shard.header.entries for shard in shards}
        for name, file_name in index.weight_map.items():
            if name not in entries[file_name]:
                raise ValueError(f"{index.path}: {quoted(name)} is missing from {file_name}")
    return shards, index
