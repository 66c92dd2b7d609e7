"""Which files make up a checkpoint: one, those that an index lists, or those in a folder."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from tensorcore._io.containers.safetensors_header import field, parse_object
from tensorcore._io.file_errors import PICKLE_ADVICE, blaming, other_kind, quoted
from tensorcore._io.mapped_files import map_file
from tensorcore._io.splits import only_model

SUFFIX = ".safetensors"
GGUF_SUFFIX = ".gguf"
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_MAX_NAME_BYTES = 255

# transformers puts a variant's tag last, as in model.safetensors.index.fp16.json.
_INDEX = re.compile(r"\.index(\.[^.]+)?\.json$", re.IGNORECASE)
_NUMBERING = re.compile(r"-(\d{1,9})-of-(\d{1,9})(?=\.)")
_VARIANT = re.compile(r"\.((fp|bf|b?float|int)\d+|(non_)?ema)$")
# The stems that transformers and diffusers load, and those of other tools' copies beside them.
_STANDARD_STEMS = ("model", "diffusion_pytorch_model")
_COPY_STEMS = ("consolidated", "open_clip_model")


class Index(NamedTuple):
    path: Path
    weight_map: dict[str, str]
    metadata: dict[str, Any]


def files_ending(folder: Path, *suffixes: str) -> list[Path]:
    # Hidden files are partial downloads, or the "._name" twins that macOS leaves in archives.
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(p for p in visible if p.name.lower().endswith(suffixes) and not p.is_dir())


def is_index(path: Path) -> bool:
    return _INDEX.search(path.name) is not None


def is_gguf(path: Path) -> bool:
    return path.name.lower().endswith(GGUF_SUFFIX)


def checkpoint_files(folder: Path) -> list[Path]:
    """The folder's safetensors files, and their indexes."""
    indexes = [path for path in files_ending(folder, ".json") if is_index(path)]
    return files_ending(folder, SUFFIX) + [p for p in indexes if SUFFIX in p.name.lower()]


def stem(path: Path) -> str:
    """What a checkpoint's shards and index have in common: "model", or "model.fp16"."""
    name = _INDEX.sub(r"\1", _NUMBERING.sub("", path.name)).lower()
    return name.replace(SUFFIX, "")


def is_standard_name(path: Path) -> bool:
    return _VARIANT.sub("", stem(path)) in _STANDARD_STEMS


def is_numbered(path: Path) -> bool:
    return _NUMBERING.search(path.name) is not None


def without_copies(paths: list[Path]) -> list[Path]:
    """Leaves out the files whose names mark them as a second copy of the model."""
    stems, has_standard = set(map(stem, paths)), any(map(is_standard_name, paths))

    def is_copy(name: str) -> bool:
        plain = _VARIANT.sub("", name)
        return (plain != name and plain in stems) or (has_standard and name.startswith(_COPY_STEMS))

    return [path for path in paths if not is_copy(stem(path))]


def find_shards(path: Path) -> tuple[list[Path], Index | None]:
    if path.is_dir():
        files = without_copies(checkpoint_files(path))
        if not files and (others := files_ending(path, GGUF_SUFFIX)):
            return [only_model(others)], None
        if not files:
            raise ValueError(
                f"{path}: the folder has no {SUFFIX} file, and no {GGUF_SUFFIX}{_instead(path)}"
            )
        indexes = list(filter(is_index, files))
        if not indexes:
            _check_numbering(files)
            return files, None
        if len(indexes) > 1:
            names = ", ".join(index.name for index in indexes)
            raise ValueError(f"{path}: the folder has several indexes; name one of {names}")
        path = _index_or_whole(indexes[0], files)
    if not is_index(path):
        return [path], None
    index = read_index(path)
    return [path.parent / name for name in sorted(set(index.weight_map.values()))], index


def _index_or_whole(index: Path, files: list[Path]) -> Path:
    """transformers loads model.safetensors before any index, and can leave an old index behind."""
    listed = set(read_index(index).weight_map.values())
    for whole in files:
        is_whole = stem(whole) == stem(index) and not is_index(whole) and not is_numbered(whole)
        if is_whole and whole.name not in listed:
            if listed.isdisjoint(file.name for file in files):
                return whole
            raise ValueError(
                f"{index.parent} holds both {whole.name} and the shards of {index.name}, "
                "which may be different models; remove one, or name one"
            )
    return index


def _check_numbering(shards: list[Path]) -> None:
    """With no index, only their names tell that a shard is missing."""
    names = {shard.name for shard in shards}
    for shard in shards:
        if not (match := _NUMBERING.search(shard.name)):
            continue
        before, after = shard.name[: match.start(1)], shard.name[match.end(1) :]
        width = len(match[1])
        # Some tools count from 0.
        first = 0 if f"{before}{0:0{width}}{after}" in names else 1
        for number in range(first, first + int(match[2])):
            name = f"{before}{number:0{width}}{after}"
            if name not in names and f"{before}{number}{after}" not in names:
                raise ValueError(
                    f"{shard.parent}: shard {number} of {int(match[2])} is missing ({name}); "
                    "fetch it, or name one file"
                )


def read_index(path: Path) -> Index:
    with blaming(path):
        return _read_index(path)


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
    for pattern in (f"*/*{SUFFIX}", f"*/*/*{SUFFIX}", f"*/*{GGUF_SUFFIX}"):
        if nested := sorted(folder.glob(pattern)):
            return f"; try {nested[0].parent}"
    if pickles := files_ending(folder, *PICKLE_SUFFIXES):
        return f"; {pickles[0].name} would be a pickle, {PICKLE_ADVICE}"
    return ""
