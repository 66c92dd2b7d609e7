"""Where a converted checkpoint goes: which files, and what else a model folder needs."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorcore._cli.inputs import InputFile
from tensorcore._cli.text import some_of
from tensorcore._interop.output_files import Staging, check_destination
from tensorcore._interop.safetensors import Layout
from tensorcore._interop.shards import INDEX_SUFFIX, PICKLE_SUFFIXES, SUFFIX, Index, files_ending

_OTHER_FORMATS = (".npy", ".npz", ".gguf", ".onnx", ".h5", ".msgpack", ".ot", *PICKLE_SUFFIXES)
_WEIGHTS = (SUFFIX, ".index.json", ".onnx_data", *_OTHER_FORMATS)


class Destination:
    """`files` maps each output file to the input files that go into it."""

    def __init__(
        self, source: Path, out: str, inputs: Sequence[InputFile], index: Index | None
    ) -> None:
        self.path = path = Path(out)
        self._index = index
        self._model = index.path.parent if index else source if source.is_dir() else None
        names_file = path.name.lower().endswith(SUFFIX) or self._model is None
        self._is_folder = path.is_dir() or out.endswith(os.sep) or not names_file
        self.files: dict[Path, list[InputFile]] = {}
        self._copies: dict[Path, Path] = {}
        self.left_out: list[str] = []
        if path.suffix.lower() in _OTHER_FORMATS and not path.is_dir():
            raise ValueError(f"{path}: the output is safetensors, so name it {path.stem}{SUFFIX}")
        if self._is_folder:
            self._plan_folder(inputs)
            return
        check_destination(path)
        if len(inputs) > 1 and any(_same_entry(path, file.path) for file in inputs):
            raise ValueError(f"{path} is one of the shards to be merged; name another file")
        self.files[path] = list(inputs)

    def _plan_folder(self, inputs: Sequence[InputFile]) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file; name a folder, or a {SUFFIX} file")
        for file in inputs:
            keeps_name = self._index or file.path.name.lower().endswith(SUFFIX)
            name = file.path.name if keeps_name else file.path.stem + SUFFIX
            self.files.setdefault(self.path / name, []).append(file)
        if self._model is None or self._model.resolve() == self.path.resolve():
            return
        if self.path.is_dir():
            ours = {path.name for path in self.files} | {self._index and self._index.path.name}
            found = files_ending(self.path, SUFFIX, INDEX_SUFFIX)
            if strays := [path.name for path in found if path.name not in ours]:
                raise ValueError(
                    f"{self.path} holds other weights ({some_of(strays)}), which would be "
                    "mixed with these; remove them, or name another folder"
                )
        read = {file.path for file in inputs} | {self._index and self._index.path}
        for path in _visible_files(self._model, self.path.resolve()):
            relative = path.relative_to(self._model)
            if not path.name.lower().endswith(_WEIGHTS):
                self._copies[self.path / relative] = path
            elif path not in read:
                self.left_out.append(str(relative))

    @contextmanager
    def folders(self) -> Iterator[None]:
        """Makes the folders that are needed, and removes them again after a failure."""
        parents = {path.parent for path in (*self.files, *self._copies)}
        needed = parents.union(*(parent.parents for parent in parents))
        missing = sorted(folder for folder in needed if not folder.exists())
        try:
            for folder in missing:
                folder.mkdir(exist_ok=True)
            yield
        except BaseException:
            for folder in reversed(missing):
                with suppress(OSError):
                    folder.rmdir()
            raise

    def stage_the_rest(
        self, staging: Staging, entries: Mapping[Path, Mapping[str, Layout]]
    ) -> None:
        """The model's configuration and other small files, and an index of the new entries."""
        for path, original in self._copies.items():
            with original.open("rb") as reader, staging.open(path) as file:
                shutil.copyfileobj(reader, file)
        if self._index is not None and self._is_folder:
            size = sum(entry.nbytes for held in entries.values() for entry in held.values())
            fields = {
                "metadata": self._index.metadata | {"total_size": size},
                "weight_map": {name: path.name for path, held in entries.items() for name in held},
            }
            with staging.open(self.path / self._index.path.name) as file:
                file.write(json.dumps(fields, indent=2).encode() + b"\n")


def _same_entry(a: Path, b: Path) -> bool:
    return a.name == b.name and a.parent.resolve() == b.parent.resolve()


def _visible_files(folder: Path, excluded: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.resolve() == excluded:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _visible_files(path, excluded)
