"""Writing a model as one GGUF file."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy

from tensorcore._io.containers import gguf
from tensorcore._io.layouts import QuantizedLayout
from tensorcore._io.protocols import Verbatim
from tensorcore._models.conversion import Conversion
from tensorcore._models.destination import Output
from tensorcore._models.gguf.plan import FILE_TYPES, GgufStep, type_for
from tensorcore._models.plan import Step
from tensorcore._models.roles import Role
from tensorcore._models.targets import Blocks, parse_target

_QUANTIZATION_VERSION = 2


class GgufConversion(Conversion):
    def readers(self) -> str:
        if "general.architecture" not in (self.source.metadata or {}):
            return "tensorcore can load this. llama.cpp cannot, since it names no architecture."
        return "llama.cpp, the programs that are built on it, and tensorcore can load this."

    def _steps_by_file(self) -> dict[Path, list[Step]]:
        steps = [self.source.planner.step(tensor, self.target) for tensor in self.source.tensors]
        return {self.destination.path: steps}

    def _write(
        self, file: BinaryIO, output: Output, steps: list[Step], advance: Callable[[int], None]
    ) -> dict[str, int]:
        by_name = {step.tensor.name: step for step in steps if isinstance(step, GgufStep)}
        entries = {name: step.entry for name, step in by_name.items()}

        def produce(name: str) -> Any:
            step = by_name[name]
            if not isinstance(entries[name], Verbatim):
                return self.convert(step, advance)
            self._begin(step)
            advance(step.tensor.size)
            return entries[name]

        return gguf.write(file, entries, self._metadata(output, steps), produce)

    def _metadata(self, output: Output, steps: list[Step]) -> dict[str, Any]:
        metadata = dict(self.source.metadata or {})
        if any(isinstance(step.layout, QuantizedLayout) for step in self.steps):
            metadata["general.quantization_version"] = numpy.uint32(_QUANTIZATION_VERSION)
        is_changed = any(step.changes_values for step in self.steps)
        if (is_changed or "general.file_type" not in metadata) and (label := self._label()):
            metadata["general.file_type"] = numpy.uint32(FILE_TYPES[label])
        return metadata

    def _label(self) -> str | None:
        """The type of most weights; as in llama.cpp, the one that was asked for."""
        sizes: Counter[str] = Counter()
        for step in self.steps:
            if step.tensor.role is Role.WEIGHT and (layout := step.layout):
                own = (
                    Blocks(layout.scheme, "")
                    if isinstance(layout, QuantizedLayout)
                    else parse_target(layout.dtype)
                )
                found = type_for(step.wanted or own)
                sizes[found.name if found else ""] += step.tensor.size
        return max(sizes, key=sizes.__getitem__, default=None)
