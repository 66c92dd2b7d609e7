"""What `compare` and `convert` share: from a path and the user's choices to a planner."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tensorcore._io.hub import local_path
from tensorcore._models.compressed_tensors.plan import CompressedTensorsPlanner
from tensorcore._models.folders import Model, needed_files, open_model
from tensorcore._models.gguf.metadata import gguf_metadata
from tensorcore._models.gguf.plan import GgufPlanner, classify_gguf
from tensorcore._models.gguf.translation import Translation, translate
from tensorcore._models.modes import LAYOUTS, ROUNDINGS, checked_mode
from tensorcore._models.plan import Planner
from tensorcore._models.roles import ModelTensor, classify
from tensorcore._models.targets import Format, Target, parse_target

Globs = str | Sequence[str]
Overrides = Mapping[str, Format] | Iterable[tuple[str, Format]]


def as_list(globs: Globs) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs)


class Choices:
    """The options of both commands, checked. `overflow` is None if the user has chosen no mode."""

    def __init__(
        self,
        set: Overrides = (),
        keep: Globs = (),
        all: bool = False,
        axis: int | None = None,
        rounding: str | None = None,
        overflow: str | None = None,
        raw_dtype: str | None = None,
        layout: str | None = None,
    ) -> None:
        self.keep, self.all, self.axis, self.raw_dtype = as_list(keep), all, axis, raw_dtype
        self.rounding = checked_mode("rounding", rounding, ROUNDINGS)
        self.overflow = checked_mode("overflow", overflow, ("native", "saturate", "raise"))
        self.layout = checked_mode("layout", layout, LAYOUTS)
        if isinstance(set, str):
            raise TypeError(f"set is a dict from glob to format, not {set!r}")
        pairs = set.items() if isinstance(set, Mapping) else set
        self.overrides = [(pattern, self.target(format)) for pattern, format in pairs]

    def target(self, format: Format) -> Target:
        overflow = "saturate" if self.overflow == "saturate" else "native"
        return parse_target(format, self.rounding, overflow)

    def planner(self, tensors: Sequence[ModelTensor]) -> Planner:
        return Planner(tensors, self.keep, self.overrides, self.all)


class Source(NamedTuple):
    """A model's tensors as the planner's layout names them. `metadata` is GGUF's, if they are.

    `translation` says where they came from, if the model itself is not GGUF.
    """

    model: Model
    tensors: list[ModelTensor]
    planner: Planner
    metadata: dict[str, Any] | None = None
    translation: Translation | None = None


def fetch_model(
    path: str | os.PathLike[str], choices: Choices, is_copied: bool, output: Path | None = None
) -> Model:
    local = local_path(path, partial(needed_files, is_copied=is_copied))
    return open_model(local, choices.raw_dtype, output)


def is_gguf(model: Model) -> bool:
    return any(file.container == "gguf" for file in model.components[0].files)


def plan_for(model: Model, layout: str, choices: Choices) -> Source:
    main = model.components[0]
    metadata = gguf_metadata(main.files)
    if layout != "tensorcore" and (choices.all or choices.axis is not None):
        raise ValueError(
            f"the programs that load {layout} need gains and biases as they are, and blocks "
            "along the inputs; drop --all and --axis"
        )
    if layout == "gguf":
        stored, aliases, translation = main.tensors, dict[str, str](), None
        if metadata is None:
            stored, metadata, aliases, _ = translation = translate(model)
        tensors = classify_gguf(stored)
        architecture = metadata.get("general.architecture")
        planner = GgufPlanner(tensors, choices.keep, choices.overrides, aliases, architecture)
        return Source(model, tensors, planner, metadata, translation)
    if layout == "compressed-tensors":
        if metadata is not None or "model_type" not in main.config or main.folder != Path():
            raise ValueError(
                f"{model.path}: compressed-tensors is for a transformers model, which is a folder "
                "of safetensors whose config.json names a model_type"
            )
        tensors = classify(model)
        return Source(
            model,
            tensors,
            CompressedTensorsPlanner(tensors, choices.keep, choices.overrides, main.config),
        )
    if metadata is not None and choices.axis is None and len(model.components) == 1:
        tensors = classify_gguf(main.tensors)
    else:
        tensors = classify(model, choices.axis)
    return Source(model, tensors, choices.planner(tensors), metadata)
