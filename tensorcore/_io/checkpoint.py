"""Reading a checkpoint: its files, mapped, and the tensors in them."""

from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_buffer
from tensorcore._core.device import Device, device as as_device
from tensorcore._core.views import permuted
from tensorcore._io.file_errors import blaming, checked_path, quoted
from tensorcore._io.file_format import QuantizedLayout, from_entries
from tensorcore._io.mapped_files import map_file
from tensorcore._io.safetensors import Layout, read_header
from tensorcore._io.shards import Index, find_shards, is_standard_name
from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.quantize.quantized import QuantizedTensor


class Shard:
    """One safetensors file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with blaming(path):
            self.mapping = map_file(path)
            self.header = read_header(self.mapping)
            self.layouts, self._part_names, self.metadata = from_entries(self.header)

    def read(self, cls: type[Array], name: str, device: Device | str = "cpu") -> Any:
        """A tensor of class `cls`, or a quantized one. On the CPU it is the file's own bytes."""
        place = as_device(device)
        layout = self.layouts[name]
        with blaming(f"{self.path}: tensor {quoted(name)}"):
            if isinstance(layout, Layout):
                return moved(self._view(cls, name, layout), place)
            names = self._part_names[name]
            parts = {
                role: moved(self._view(cls, names[role], part), place)
                for role, part in layout.parts.items()
            }
            try:
                return _assembled(layout, parts)
            except TypeError as error:
                raise ValueError(f"its parts do not match its scheme: {error}") from None

    def _view(self, cls: type[Array], entry: str, layout: Layout) -> Array:
        return view_of_buffer(cls, self.mapping, *layout, self.header.offsets[entry])


def _assembled(layout: QuantizedLayout, parts: dict[str, Array]) -> QuantizedTensor:
    factor = parts.pop("tensor_scale", None)
    last = len(layout.shape) - 1
    if any(part.ndim != last + 1 for part in parts.values()):
        raise ValueError("its codes and scales differ in their number of axes")
    order = [*range(layout.axis), last, *range(layout.axis, last)]
    return QuantizedTensor(
        **{role: permuted(part, order) for role, part in parts.items()},
        scheme=layout.scheme,
        axis=layout.axis,
        tensor_scale=None if factor is None else to_scalar(factor),
    )


def open_checkpoint(path: str | PathLike[str]) -> tuple[list[Shard], Index | None]:
    """Every header is read and checked, and none of the data."""
    paths, index = find_shards(checked_path(path))
    shards = [Shard(shard_path) for shard_path in paths]
    homes: dict[str, Shard] = {}
    for shard in shards:
        for name in shard.layouts:
            if homes.setdefault(name, shard) is not shard:
                raise ValueError(
                    f"{path}: both {homes[name].path.name} and {shard.path.name} hold "
                    f"{quoted(name)}, so they are not shards of one model; name one file"
                )
    if index is None:
        _check_one_copy(path, shards)
        return shards, None
    held = {shard.path.name: {*shard.header.entries, *shard.layouts} for shard in shards}
    for name, file_name in index.weight_map.items():
        if name not in held[file_name]:
            raise ValueError(f"{index.path}: {quoted(name)} is missing from {file_name}")
    return shards, index


def _check_one_copy(path: object, shards: list[Shard]) -> None:
    """One model under two tools' names has tensors of just the same sizes."""

    def sizes(group: list[Shard]) -> list[int]:
        return sorted(prod(layout.shape) for shard in group for layout in shard.layouts.values())

    standard = [shard for shard in shards if is_standard_name(shard.path)]
    expected = sizes(standard)
    for shard in shards:
        if shard not in standard and len(set(expected)) > 1 and sizes([shard]) == expected:
            raise ValueError(
                f"{path}: {shard.path.name} and {standard[0].path.name} seem to be two copies "
                "of one model; name one file"
            )
