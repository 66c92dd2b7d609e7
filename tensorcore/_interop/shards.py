"""Which files make up a checkpoint: one, those that an index lists, or those in a folder."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from tensorcore._interop.file_errors import PICKLE_ADVICE, blaming, other_kind, quoted
from tensorcore._interop.mapped_files import map_file
from tensorcore._interop.safetensors import field, parse_object

SUFFIX = ".safetensors"
INDEX_SUFFIX = ".safetensors.index.json"
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_MAX_NAME_BYTES = 255


class Index(NamedTuple):
    path: Path
    weight_map: dict[str, str]
    metadata: dict[str, Any]


def files_ending(folder: Path, *suffixes: str) -> list[Path]:
    # Hidden files are partial downloads, or the "._name" twins that macOS leaves in archives.
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(p for p in visible if p.name.lower().endswith(suffixes) and not p.is_dir())


def is_index(path: Path) -> bool:
    return path.name.lower().endswith(".index.json")


def find_shards(path: Path) -> tuple[list[Path], Index | None]:
    if path.is_dir():
        indexes = files_ending(path, INDEX_SUFFIX)
        if not indexes:
            shards = files_ending(path, SUFFIX)
            if not shards:
                raise ValueError(f"{path}: the folder has no {SUFFIX} file{_instead(path)}")
            return shards, None
        if len(indexes) > 1:
            names = ", ".join(index.name for index in indexes)
            raise ValueError(f"{path}: the folder has several indexes; name one of {names}")
        path = indexes[0]
    if not is_index(path):
        return [path], None
    with blaming(path):
        index = _read_index(path)
    return [path.parent / name for name in sorted(set(index.weight_map.values()))], index


def _read_index(path: Path) -> Index:
    text = bytes(map_file(path))
    if text.startswith(b"version"):
        raise ValueError(f"it is {other_kind(text[:64])}")
    with blaming("the index is damaged"):
        fields = parse_object(text)
        weight_map = field(fields, "weight_map", dict)
        for shard in weight_map.values():
            if not _is_file_name(shard):
                raise ValueError(f"{quoted(shard)} is not the name of a file beside it")
    metadata = fields.get("metadata")
    return Index(path, weight_map, metadata if isinstance(metadata, dict) else {})


def _is_file_name(name: object) -> bool:
    if not isinstance(name, str) or name in ("", "..") or Path(name).name != name:
        return False
    return "\0" not in name and len(os.fsencode(name)) <= _MAX_NAME_BYTES


def _instead(folder: Path) -> str:
    if nested := sorted(folder.glob(f"*/*{SUFFIX}")) or sorted(folder.glob(f"*/*/*{SUFFIX}")):
        return f"; try {nested[0].parent}"
    if pickles := files_ending(folder, *PICKLE_SUFFIXES):
        return f"; {pickles[0].name} would be a pickle, {PICKLE_ADVICE}"
    return ""
