"""What each file of a model's folder is: weights to convert, a copy of them, or something else."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorcore._io.file_errors import quoted
from tensorcore._io.hub import weights_among
from tensorcore._io.layouts import QuantizedLayout
from tensorcore._io.protocols import StoredTensor, TensorFile
from tensorcore._io.reading import open_inputs
from tensorcore._io.shards import (
    PICKLE_SUFFIXES,
    SUFFIX,
    Index,
    checkpoint_files,
    is_index,
    is_numbered,
    is_standard_name,
    without_copies,
)
from tensorcore._io.weights.reader import logical_files
from tensorcore._models.config import CONFIG, read_config

_EXPORT_SUFFIXES = (".gguf", ".onnx", ".onnx_data", ".tflite", ".mlmodel")
OTHER_FORMATS = (".npy", ".npz", ".h5", ".msgpack", ".ot", *_EXPORT_SUFFIXES, *PICKLE_SUFFIXES)

_COPY_FOLDER = re.compile(r"original|onnx|openvino|coreml|metal|checkpoint-\d+|global_step\d+")
_COPY_FILE = re.compile(
    r"((diffusion_|open_clip_)?pytorch_|tf_|flax_|rust_|openvino_|open_clip_)?model\b"
    r"|consolidated|weights\b|optimizer\b"
)
# sentence-transformers numbers the folder of each stage: 1_Pooling, 2_Dense.
_STAGE_FOLDER = re.compile(r"\d+_")


@dataclass(frozen=True)
class Component:
    """One checkpoint of a model. `folder` is relative to the model's; empty for the main one.

    In `files`, each layer that another tool quantized is one tensor, and `layout` names that tool.
    `stored` has the files as they are. If `unread` says why, `files` has them so too.
    """

    folder: Path
    files: list[TensorFile]
    stored: list[TensorFile]
    index: Index | None
    config: dict[str, Any]
    layout: str | None = None
    unread: str | None = None

    @property
    def tensors(self) -> list[StoredTensor]:
        return [tensor for file in self.files for tensor in file.tensors]


@dataclass
class Model:
    """`root` is None for a lone file. The other paths are relative to it."""

    path: Path
    root: Path | None
    components: list[Component]
    other_files: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)


def open_model(path: Path, raw_dtype: str | None = None, excluded: Path | None = None) -> Model:
    """A file, an index or a folder. `excluded` is the output, which may lie within it."""
    if not path.is_dir() and not is_index(path):
        config = read_config(path.parent) if is_standard_name(path) else {}
        return Model(path, None, [_component(Path(), path, raw_dtype, config)])
    root = path if path.is_dir() else path.parent
    model = Model(path, root, [])
    # A diffusers pipeline is all in subfolders, and any file at its top is another copy.
    is_pipeline = (root / "model_index.json").exists() or (
        (root / "modules.json").exists() and not checkpoint_files(root)
    )
    if path == root and is_pipeline:
        _survey(model, root, Path(), None, excluded)
    if not model.components:
        model = Model(path, root, [_component(Path(), path, raw_dtype, read_config(root))])
        _survey(model, root, Path(), model.components[0], excluded)
    return model


def _component(
    folder: Path, path: Path, raw_dtype: str | None, config: dict[str, Any]
) -> Component:
    stored, index = open_inputs(path, raw_dtype)
    try:
        weights = logical_files(stored)
    except ValueError as error:
        component = Component(folder, stored, stored, index, config, unread=str(error))
    else:
        files = [_as_in_the_plain_model(file, weights.transposed) for file in weights.files]
        component = Component(folder, files, stored, index, config, weights.layout)
    seen: set[str] = set()
    for tensor in component.tensors:
        if tensor.name in seen:
            raise ValueError(f"{path}: several tensors are named {quoted(tensor.name)}")
        seen.add(tensor.name)
    return component


def _as_in_the_plain_model(file: TensorFile, transposed: frozenset[str]) -> TensorFile:
    """A quantized weight is (out, in), even where the model's own is (in, out)."""

    def turned(tensor: StoredTensor) -> StoredTensor:
        assert isinstance(tensor.layout, QuantizedLayout)
        layout = tensor.layout._replace(axis=tensor.layout.axis - 1)
        return tensor._replace(shape=layout.shape, layout=layout, read=lambda: tensor.read().mT)

    return file._replace(tensors=[turned(t) if t.name in transposed else t for t in file.tensors])


def _survey(
    model: Model, root: Path, folder: Path, component: Component | None, excluded: Path | None
) -> None:
    """Sorts the files of one folder, and then of its subfolders."""
    read = set()
    if component is not None:
        read = {file.path.name for file in component.files}
        read |= {component.index.path.name} if component.index else set()
    for path in _entries(root, folder):
        relative = folder / path.name
        if path.is_dir():
            _survey_subfolder(model, root, relative, excluded)
        elif path.name not in read:
            is_needed = path.is_file() and not _is_copy(path, folder, component)
            (model.other_files if is_needed else model.left_out).append(relative)


def _survey_subfolder(model: Model, root: Path, folder: Path, excluded: Path | None) -> None:
    path, component = root / folder, None
    is_copy = _COPY_FOLDER.fullmatch(folder.name.lower()) is not None
    main = [other for other in model.components if other.folder == Path()]
    is_numpy = bool(main) and not checkpoint_files(root)
    if not (is_copy or is_numpy) and any(map(is_standard_name, checkpoint_files(path))):
        component = _component(folder, path, None, read_config(path))
        is_copy = not _STAGE_FOLDER.match(folder.name) and _names([component]) == _names(main)
    # A part of the model stays an input, so that the output cannot replace it unasked.
    if (is_copy or component is None) and excluded and path.resolve() == excluded.resolve():
        return
    if is_copy:
        model.left_out.append(folder)
        return
    if component is not None:
        model.components.append(component)
    _survey(model, root, folder, component, excluded)


def _names(components: list[Component]) -> set[str]:
    return {tensor.name for component in components for tensor in component.tensors}


def _entries(root: Path, folder: Path) -> Iterator[Path]:
    """Links are followed, except those that lead back up."""
    above = [(root / parent).resolve() for parent in (folder, *folder.parents)]
    for path in sorted((root / folder).iterdir()):
        if path.name.startswith("."):
            continue
        if not (path.is_dir() and any(up.is_relative_to(path.resolve()) for up in above)):
            yield path


def _is_copy(path: Path, folder: Path, component: Component | None) -> bool:
    """Whether the file holds the weights of its folder once more, in the old precision."""
    name = path.name.lower()
    if not (name.endswith((SUFFIX, *OTHER_FORMATS)) or is_index(path)):
        return False
    if component is None:
        return folder == Path() and name.endswith((SUFFIX, ".ckpt"))
    if name.endswith(_EXPORT_SUFFIXES) or _COPY_FILE.match(name) or is_standard_name(path):
        return True
    if not name.endswith(SUFFIX):
        return SUFFIX in name
    if path not in without_copies(checkpoint_files(path.parent)):
        return True
    others = {tensor.name for file in open_inputs(path)[0] for tensor in file.tensors}
    files = (*component.files, *component.stored)
    return any(tensor.name in others for file in files for tensor in file.tensors)


def model_name(path: Path) -> str:
    """Every model's file is model.safetensors, and Hugging Face's cache names folders by hash."""
    path = Path(os.path.abspath(path))
    if is_standard_name(path) and not path.is_dir():
        shard = f"/{path.name}" if is_numbered(path) else ""
        return model_name(path.parent) + shard
    if cached := re.search(r"/models--([^/]+)/snapshots/[^/]+(.*)", path.as_posix()):
        return cached[1].replace("--", "/") + cached[2]
    return path.name


def needed_files(files: list[Path], is_copied: bool) -> list[Path]:
    """By name alone, for a folder that is not here yet: the weights of its parts, and its settings.

    A model that `is_copied` needs every other file too, except those that hold its weights again.
    """
    kept = [
        file
        for file in files
        if not any(_COPY_FOLDER.fullmatch(part.lower()) for part in file.parent.parts)
        and not any(part.startswith(".") for part in file.parts)
    ]
    needed = [
        file
        for file in kept
        if not (file.name.lower().endswith((SUFFIX, *OTHER_FORMATS)) or is_index(file))
        and (is_copied or file.name in (CONFIG, "model_index.json", "modules.json"))
    ]
    for folder in {file.parent for file in kept} - {Path()}:
        own = [file for file in kept if file.parent == folder and is_standard_name(file)]
        needed += weights_among(own)
    return needed
