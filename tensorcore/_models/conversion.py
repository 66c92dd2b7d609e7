"""Writing a model by its plan, one tensor at a time."""

import json
import shlex
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import tensorcore as tc
from tensorcore._dtypes.limits import is_float
from tensorcore._io.containers import safetensors
from tensorcore._io.containers.safetensors_metadata import is_native
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import AnyLayout, Layout
from tensorcore._io.output_files import Staging
from tensorcore._io.protocols import Writer
from tensorcore._io.shards import is_standard_name
from tensorcore._io.weights import mlx
from tensorcore._models.accuracy import Accuracy, largest_finite
from tensorcore._models.budget.mix import Mix
from tensorcore._models.calibration.base import Calibration
from tensorcore._models.chunks import read_chunks, read_values
from tensorcore._models.config import COMPUTE_DTYPES, with_dtype, without_quantization
from tensorcore._models.destination import Destination, Output
from tensorcore._models.encoding import accuracy_of, encode
from tensorcore._models.folders import Component
from tensorcore._models.gguf.metadata import as_text
from tensorcore._models.objections import objection
from tensorcore._models.plan import Step
from tensorcore._models.progress import progress_bar
from tensorcore._models.roles import SHAPE_KEY, ModelTensor, Role
from tensorcore._models.source import Source
from tensorcore._models.targets import Blocks, Cast, Target

WRITER: Writer = partial(safetensors.write, guarded=True)


class Conversion:
    """`overflow` is None if the user has not said what to do with values that do not fit."""

    def __init__(
        self,
        source: Source,
        target: Target | None,
        overflow: str | None,
        destination: Destination,
    ) -> None:
        self.source, self.target, self.destination = source, target, destination
        self._overflow = overflow
        self.accuracies: dict[str, Accuracy] = {}
        self.calibration: Calibration | None = None
        self._steps = self._steps_by_file()
        self.steps = [step for steps in self._steps.values() for step in steps]
        inputs = {file.path for output in destination.files.values() for file in output.inputs}
        self.bytes_before = sum(path.stat().st_size for path in inputs)
        self.mix: Mix | None = None
        self._previous: Step | None = None
        self._check()

    @property
    def bytes_after(self) -> int:
        return sum(path.stat().st_size for path in self.destination.files)

    def run(self, shows_progress: bool, when_staged: Callable[[], None] = lambda: None) -> None:
        """Replaces every file or none. `when_staged` is called before the renames or clean-up."""
        values = sum(step.tensor.size for step in self.steps)
        data = self.calibration.prepared(shows_progress) if self.calibration else nullcontext()
        with data, Staging() as staging:
            try:
                with progress_bar("Converting", values, shows_progress) as advance:
                    self.stage(staging, advance)
            finally:
                when_staged()
            staging.commit()

    def readers(self) -> str:
        """Which programs can load the output."""
        layouts = [step.layout for step in self.steps]
        plain = [layout for layout in layouts if isinstance(layout, Layout)]
        path = self.destination.path
        if self.source.metadata is not None:
            return (
                "Its tensors have llama.cpp's names, so transformers cannot load this as a model. "
                f"tensorcore can (tc.load), and `tensorcore convert {shlex.quote(str(path))} "
                "OUT.gguf` makes it GGUF again."
            )
        if len(plain) < len(layouts) or any(not is_native(p) or p.dtype.bits < 8 for p in plain):
            return (
                "Only tensorcore can load this (tc.load). For transformers or any other program, "
                f"run `tensorcore convert {shlex.quote(str(path))} OUT --to bfloat16` first."
            )
        if any(step.tensor.foreign for step in self.steps):
            return "The layers that another tool quantized are as they were, and need that tool."
        # safetensors reaches JAX through NumPy, which has no float8.
        has_float8 = any(is_float(p.dtype) and p.dtype.bits == 8 for p in plain)
        programs = "tensorcore and torch" if has_float8 else "tensorcore, torch and JAX"
        sentence = f"{programs} can load this, as ordinary safetensors."
        is_for_transformers = any(
            "model_type" in output.component.config and is_standard_name(file)
            for file, output in self.destination.files.items()
            if file.parent == path
        )
        # MLX renames and reorders the tensors of many architectures.
        is_from_mlx = any(each.layout == mlx.NAME for each in self.source.model.components)
        if self.source.model.root and is_for_transformers and not is_from_mlx:
            condition = ", with a dtype of 16 bits or more" if has_float8 else ""
            sentence += f" So can transformers{condition}."
        return sentence

    def _check(self) -> None:
        """Refuses a plan that the layout as a whole cannot hold."""

    def _steps_by_file(self) -> dict[Path, list[Step]]:
        by_identity = {id(tensor.stored): tensor for tensor in self.source.tensors}
        return {
            path: [
                self.source.planner.step(by_identity[id(stored)], self.target)
                for file in output.inputs
                for stored in file.tensors
            ]
            for path, output in self.destination.files.items()
        }

    def stage(self, staging: Staging, advance: Callable[[int], None]) -> None:
        """Writes every file. None takes its place until the staging is committed."""
        self.destination.make_folders(staging)
        entries: dict[Path, dict[str, int]] = {}
        for path, output in self.destination.files.items():
            steps = self._steps[path]
            with staging.open(path, output.mode) as file:
                entries[path] = self._write(file, output, steps, advance)
        configs = {each.folder: self._config(each) for each in self.source.model.components}
        self.destination.stage_the_rest(staging, entries, configs)

    def convert(self, step: Step, advance: Callable[[int], None]) -> Any:
        step = self.calibration.rescaled(step) if self.calibration else step
        tensor = step.tensor
        self._begin(step)
        if step.target is None or not step.changes_values:
            advance(tensor.size)
            stored = tensor.stored.read()
            return stored if isinstance(stored, tc.QuantizedTensor) else tc.asarray(stored)
        with blaming(f"tensor {quoted(tensor.name)}"):
            saturates = self._overflow == "saturate"
            if self.calibration and tensor.name in self.calibration.names:
                assert isinstance(step.target, Blocks)
                result = self.calibration.quantize(step, saturates)
                accuracy = accuracy_of(tensor, step.target, result, advance)
            else:
                result, accuracy = encode(tensor, step.target, saturates, advance)
            if why := objection(step, accuracy, self._overflow):
                raise ValueError(why)
        self.accuracies[tensor.name] = accuracy
        return result

    def _begin(self, step: Step) -> None:
        """The writer is done with the tensor before this one, so its pages can go."""
        if self._previous is not None:
            self._previous.tensor.stored.release()
        self._previous = step

    def _config(self, component: Component) -> dict[str, Any]:
        """A loader casts every tensor to the config's dtype, even one that was kept."""
        config = without_quantization(component.config) if component.layout else component.config
        target = self.target
        if not (config and isinstance(target, Cast) and target.name in COMPUTE_DTYPES):
            return config
        outputs = self.destination.files.items()
        steps = [s for path, o in outputs if o.component is component for s in self._steps[path]]
        others = [step.tensor for step in steps if step.target != target]
        if len(others) == len(steps) or any(_overflows(tensor, target) for tensor in others):
            return config
        return with_dtype(config, target.name)

    def _write(
        self, file: BinaryIO, output: Output, steps: list[Step], advance: Callable[[int], None]
    ) -> dict[str, int]:
        by_name = {step.tensor.stored.name: step for step in steps}
        layouts = {name: stored_layout(step) for name, step in by_name.items()}
        metadata = self._metadata(output, steps)
        return WRITER(file, layouts, metadata, lambda name: self.convert(by_name[name], advance))

    def _metadata(self, output: Output, steps: list[Step]) -> dict[str, Any]:
        metadata = {key: text for input in output.inputs for key, text in as_text(input).items()}
        for step in steps:
            if step.target is not None:
                metadata.pop(key := SHAPE_KEY + step.tensor.stored.name, None)
                if stored_layout(step).shape != step.tensor.shape:
                    metadata[key] = json.dumps(step.tensor.shape)
        return metadata


def _overflows(tensor: ModelTensor, target: Cast) -> bool:
    """A mask does not count, since it hides as well at minus infinity."""
    if tensor.role in (Role.NOT_FLOAT, Role.BUFFER):
        return False
    chunks = read_chunks(tensor.stored, read_values(tensor.stored))
    return any(largest_finite(chunk) > target.fitting[1] for _, chunk in chunks)


def stored_layout(step: Step) -> AnyLayout:
    stored = step.tensor.stored
    layout = step.layout if step.changes_values else stored.layout
    if layout is None:
        raise ValueError(f"safetensors cannot hold {quoted(stored.name)}, a {stored.kind} array")
    return layout
