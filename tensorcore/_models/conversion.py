"""Writing a model by its plan, one tensor at a time."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import tensorcore as tc
from tensorcore._io.containers import safetensors
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import AnyLayout
from tensorcore._io.output_files import Staging
from tensorcore._io.protocols import Writer
from tensorcore._models.accuracy import Accuracy, largest_finite
from tensorcore._models.chunks import read_chunks, read_values
from tensorcore._models.config import COMPUTE_DTYPES
from tensorcore._models.destination import Destination, Output
from tensorcore._models.encoding import encode
from tensorcore._models.objections import objection
from tensorcore._models.plan import Planner, Step
from tensorcore._models.roles import SHAPE_KEY, ModelTensor, Role
from tensorcore._models.targets import Cast, Target

WRITER: Writer = partial(safetensors.write, guarded=True)


class Conversion:
    """`overflow` is None if the user has not said what to do with values that do not fit."""

    def __init__(
        self,
        tensors: Sequence[ModelTensor],
        planner: Planner,
        target: Target,
        overflow: str | None,
        destination: Destination,
    ) -> None:
        self.target, self.destination, self._overflow = target, destination, overflow
        self.accuracies: dict[str, Accuracy] = {}
        by_identity = {id(tensor.stored): tensor for tensor in tensors}
        self._steps = {
            path: [
                planner.step(by_identity[id(stored)], target)
                for file in output.inputs
                for stored in file.tensors
            ]
            for path, output in destination.files.items()
        }
        self.steps = [step for steps in self._steps.values() for step in steps]

    def stage(self, staging: Staging, advance: Callable[[int], None]) -> None:
        """Writes every file. None takes its place until the staging is committed."""
        self.destination.make_folders(staging)
        entries: dict[Path, dict[str, int]] = {}
        for path, output in self.destination.files.items():
            steps = self._steps[path]
            with staging.open(path, output.mode) as file:
                entries[path] = self._write(file, output, steps, advance)
        self.destination.stage_the_rest(staging, entries, self._config_dtypes())

    def convert(self, step: Step, advance: Callable[[int], None]) -> Any:
        tensor = step.tensor
        tensor.stored.release()
        if step.target is None or not step.changes_values:
            advance(tensor.size)
            stored = tensor.stored.read()
            return stored if isinstance(stored, tc.QuantizedTensor) else tc.asarray(stored)
        with blaming(f"tensor {quoted(tensor.name)}"):
            result, accuracy = encode(tensor, step.target, self._overflow == "saturate", advance)
            if why := objection(step, accuracy, self._overflow):
                raise ValueError(why)
        self.accuracies[tensor.name] = accuracy
        return result

    def _config_dtypes(self) -> dict[Path, str]:
        """By folder. A loader casts every tensor to the config's dtype, even one that was kept."""
        if not isinstance(self.target, Cast) or self.target.name not in COMPUTE_DTYPES:
            return {}
        converted, overflowing = set(), set()
        for path, output in self.destination.files.items():
            for step in self._steps[path]:
                if step.target == self.target:
                    converted.add(output.component.folder)
                elif output.component.config and _overflows(step.tensor, self.target):
                    overflowing.add(output.component.folder)
        return dict.fromkeys(converted - overflowing, self.target.name)

    def _write(
        self, file: BinaryIO, output: Output, steps: list[Step], advance: Callable[[int], None]
    ) -> dict[str, int]:
        by_name = {step.tensor.stored.name: step for step in steps}
        layouts = {name: _layout(step) for name, step in by_name.items()}
        metadata = {key: text for input in output.inputs for key, text in input.metadata.items()}
        for name, step in by_name.items():
            if step.target is not None:
                metadata.pop(SHAPE_KEY + name, None)
                if layouts[name].shape != step.tensor.shape:
                    metadata[SHAPE_KEY + name] = json.dumps(step.tensor.shape)
        entries = WRITER(file, layouts, metadata, lambda name: self.convert(by_name[name], advance))
        for step in steps:
            step.tensor.stored.release()
        return entries


def _overflows(tensor: ModelTensor, target: Cast) -> bool:
    """A mask does not count, since it hides as well at minus infinity."""
    if tensor.role in (Role.NOT_FLOAT, Role.BUFFER):
        return False
    chunks = read_chunks(tensor.stored, read_values(tensor.stored))
    return any(largest_finite(chunk) > target.fitting[1] for _, chunk in chunks)


def _layout(step: Step) -> AnyLayout:
    stored = step.tensor.stored
    layout = step.layout if step.changes_values else stored.layout
    if layout is None:
        raise ValueError(f"safetensors cannot hold {quoted(stored.name)}, a {stored.kind} array")
    return layout
