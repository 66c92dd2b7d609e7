"""Where a converted model goes: which files, and what else its folder needs."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensorcore._io.output_files import Staging, check_destination, permissions
from tensorcore._io.protocols import TensorFile
from tensorcore._io.reading import open_file
from tensorcore._io.shards import (
    SUFFIX,
    Index,
    checkpoint_files,
    is_index,
    is_numbered,
    is_standard_name,
    read_index,
    stem,
)
from tensorcore._io.weights.configs import CONFIG_FILES, CONFIG_KEYS
from tensorcore._models.config import CONFIG, read_config, setting
from tensorcore._models.folders import OTHER_FORMATS, Component, Model
from tensorcore._models.text import some_of

Entries = Mapping[Path, Mapping[str, int]]


class Output(NamedTuple):
    """The input files that go into one output file."""

    component: Component
    inputs: list[TensorFile]

    @property
    def mode(self) -> int:
        """No one may read the output who could not read the inputs."""
        mode = 0o666
        for file in self.inputs:
            mode &= permissions(file.path)
        return mode


class Destination:
    """Makes every check of the paths, before anything is written."""

    def __init__(self, model: Model, out: str, overwrite: bool, is_gguf: bool = False) -> None:
        self.path = path = Path(out)
        self._model = model
        self.files: dict[Path, Output] = {}
        self.left_out: list[Path] = []
        self._copies: dict[Path, Path] = {}
        self._indexes: dict[Path, Index] = {}
        names_file = path.name.lower().endswith(SUFFIX) or model.root is None
        self.is_folder = path.is_dir() or out.endswith(os.sep) or not names_file
        if is_gguf:
            self.is_folder = False
            if path.suffix.lower() != ".gguf" or out.endswith(os.sep) or is_numbered(path):
                raise ValueError(f"{out}: the output is one whole GGUF file, so name it NAME.gguf")
        elif path.suffix.lower() in OTHER_FORMATS and not path.is_dir():
            raise ValueError(f"{path}: the output is safetensors, so name it {path.stem}{SUFFIX}")
        if self.is_folder:
            self._plan_folder()
        else:
            self._plan_file()
        inputs = [file.path for component in model.components for file in component.files]
        originals = {*map(_entry, inputs), *(file.resolve() for file in inputs)}
        for file in self.files:
            if _entry(file) in originals and not overwrite:
                raise ValueError(
                    f"{file} is the input, and converting loses precision for good; "
                    "name another output, or pass --overwrite"
                )
        for file, output in self.files.items():
            if not is_gguf:
                self._check_neighbours(file, output)
                self._check_settings(file, output)

    def _plan_file(self) -> None:
        check_destination(self.path)
        main, *others = self._model.components
        if main.folder != Path():
            raise ValueError(f"{self._model.path} has several parts; name a folder as the output")
        if len(main.files) > 1 and _entry(self.path) in {_entry(f.path) for f in main.files}:
            raise ValueError(f"{self.path} is one of the shards to be merged; name another file")
        self.files[self.path] = Output(main, main.files)
        self.left_out = [other.folder for other in others]

    def _plan_folder(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file; name a folder, or a {SUFFIX} file")
        model = self._model
        for component in model.components:
            folder = self.path / component.folder
            for file in component.files:
                keeps_name = component.index or file.path.name.lower().endswith(SUFFIX)
                path = folder / (file.path.name if keeps_name else file.path.stem + SUFFIX)
                self.files.setdefault(path, Output(component, [])).inputs.append(file)
            if component.index is not None:
                self._indexes[folder / component.index.path.name] = component.index
        if model.root is None or model.root.resolve() == self.path.resolve():
            return
        outdated = {c.folder / name for c in model.components if c.layout for name in CONFIG_FILES}
        copied = [file for file in model.other_files if file not in outdated]
        self._copies = {self.path / file: model.root / file for file in copied}
        self.left_out = model.left_out
        ours = {*self.files, *self._indexes, *self._copies}
        for folder in sorted({path.parent for path in self.files}):
            found = checkpoint_files(folder) if folder.is_dir() else []
            if strays := [path.name for path in found if path not in ours]:
                raise ValueError(
                    f"{folder} holds other weights ({some_of(strays)}), which would be "
                    "mixed with these; remove them, or name another folder"
                )

    def _check_neighbours(self, path: Path, output: Output) -> None:
        """Whoever loads the folder must get the new file, and an index that is true of it."""
        neighbours = checkpoint_files(path.parent) if path.parent.is_dir() else []
        hiding = [
            other
            for other in neighbours
            if not is_index(other)
            and stem(other) == stem(path)
            and is_numbered(other) != is_numbered(path)
        ]
        if output.component.index is None or not self.is_folder:
            indexes = [read_index(other) for other in neighbours if is_index(other)]
            listing = [index for index in indexes if path.name in index.weight_map.values()]
            for index in listing:
                _check_listed(index, path, output)
                self._indexes[index.path] = index
            is_lone_file = self.is_folder and self._model.root is None
            if not listing:
                hiding += [i.path for i in indexes if is_lone_file or stem(i.path) == stem(path)]
        if hiding:
            raise ValueError(
                f"a program that loads {path.parent} could take {hiding[0].name} in place of "
                f"{path.name}; remove it, or write somewhere else"
            )

    def _check_settings(self, path: Path, output: Output) -> None:
        """No file beside the output may go on describing a layout that it does not have."""
        if output.component.unread or not is_standard_name(path):
            return
        stale = [name for name in CONFIG_FILES if (path.parent / name).exists()]
        config = read_config(path.parent)
        is_replaced = self.is_folder and self._model.root and output.component.config
        if not is_replaced and any(setting(config, key) for key in CONFIG_KEYS):
            stale.append(CONFIG)
        if stale:
            raise ValueError(
                f"{path.parent / stale[0]} describes a layout that the output would not have; "
                "write to another folder"
            )

    def make_folders(self, staging: Staging) -> None:
        root = self._model.root
        if not self.is_folder:
            return
        inner = {
            folder
            for path in (*self.files, *self._copies)
            for folder in path.relative_to(self.path).parents
        }
        for folder in sorted(inner):
            staging.make_folder(self.path / folder, permissions(root / folder) if root else 0o777)

    def stage_the_rest(
        self, staging: Staging, entries: Entries, configs: Mapping[Path, dict[str, Any]]
    ) -> None:
        """Indexes, configs and copies. `configs` has each component's, by its folder."""
        root, edited = self._model.root, set()
        for component in self._model.components:
            config = configs[component.folder]
            if root is not None and self.is_folder and config != component.config:
                edited.add(path := self.path / component.folder / CONFIG)
                _stage_json(staging, path, config, root / component.folder / CONFIG)
        for path, index in self._indexes.items():
            _stage_json(staging, path, _updated(index, path.parent, entries), index.path)
        for path, original in self._copies.items():
            if path not in edited:
                with (
                    original.open("rb") as reader,
                    staging.open(path, permissions(original)) as file,
                ):
                    shutil.copyfileobj(reader, file)


def _entry(path: Path) -> Path:
    """The name that writing to `path` replaces, which may be that of a link."""
    return path.parent.resolve() / path.name


def _check_listed(index: Index, path: Path, output: Output) -> None:
    names = {tensor.name for file in output.inputs for tensor in file.tensors}
    for entry, shard in index.weight_map.items():
        is_held = entry in names or entry.rpartition(".")[0] in names
        if (entry in names and shard != path.name) or (shard == path.name and not is_held):
            raise ValueError(
                f"{index.path} lists {path.name} as a shard with other tensors; name another file"
            )


def _updated(index: Index, folder: Path, entries: Entries) -> dict[str, Any]:
    written = {path.name: held for path, held in entries.items() if path.parent == folder}
    weight_map = {name: shard for name, shard in index.weight_map.items() if shard not in written}
    untouched = [folder / shard for shard in set(weight_map.values())]
    sizes = [open_file(path).entries for path in untouched if path.exists()]
    for shard in written.keys() & set(index.weight_map.values()):
        weight_map |= dict.fromkeys(written[shard], shard)
        sizes.append(written[shard])
    metadata = index.metadata | {"total_size": sum(sum(held.values()) for held in sizes)}
    return {"metadata": metadata, "weight_map": dict(sorted(weight_map.items()))}


def _stage_json(staging: Staging, path: Path, fields: dict[str, Any], original: Path) -> None:
    with staging.open(path, permissions(original)) as file:
        file.write(json.dumps(fields, indent=2).encode() + b"\n")
