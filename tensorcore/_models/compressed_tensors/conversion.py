"""Writing a model's shards and config.json as compressed-tensors does."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from tensorcore._io.containers import safetensors
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import AnyLayout, QuantizedLayout
from tensorcore._io.weights import compressed_tensors_writer as writer
from tensorcore._models.compressed_tensors.modules import patterns
from tensorcore._models.compressed_tensors.plan import HEAD, NOT_LINEAR
from tensorcore._models.conversion import Conversion, stored_layout
from tensorcore._models.destination import Output
from tensorcore._models.folders import Component
from tensorcore._models.plan import Step

# transformers renames or fuses the layers of some other architectures, and misses their scales.
CHECKED = ("llama", "mistral", "qwen2", "qwen3", "gemma2", "phi3", "gpt_neox", "bert")


class CompressedTensorsConversion(Conversion):
    def readers(self) -> str:
        start = "tensorcore can load this (tc.load_weights). With compressed-tensors installed,"
        if self.source.model.components[0].config["model_type"] in CHECKED:
            return f"{start} so can transformers."
        return (
            f"{start} transformers loads most architectures, but this one is unchecked: see that "
            "it reports no missing or unexpected weights."
        )

    def _check(self) -> None:
        if not (self.destination.is_folder and self.source.model.root):
            raise ValueError(
                "compressed-tensors needs a config.json beside the weights, so both the input "
                "and the output must be folders"
            )
        if not self._schemes():
            reasons = {step.reason for step in self.steps}
            advice = "it quantizes only linear layers, which GPT-2's Conv1D are not"
            if NOT_LINEAR not in reasons:
                advice = "give --to a scheme whose blocks divide the rows, such as int4:32:bf16"
            raise ValueError(f"compressed-tensors would have no layer to hold; {advice}")

    def _schemes(self) -> dict[str, Any]:
        return {
            _module(step): layout.scheme
            for step in self.steps
            if isinstance(layout := stored_layout(step), QuantizedLayout)
        }

    def _config(self, component: Component) -> dict[str, Any]:
        config = super()._config(component)
        if component.folder != Path():
            return config
        schemes = self._schemes()
        matrices = [_module(step) for step in self.steps if len(step.tensor.shape) == 2]
        # A tied head is a linear layer that no file lists.
        ignored = [module for module in dict.fromkeys([*matrices, HEAD]) if module not in schemes]
        targets = patterns(dict.fromkeys(ignored) | schemes)
        return config | {"quantization_config": writer.quantization_config(targets, ignored)}

    def _write(
        self, file: BinaryIO, output: Output, steps: list[Step], advance: Callable[[int], None]
    ) -> dict[str, int]:
        layouts: dict[str, AnyLayout] = {}
        owners: dict[str, Step] = {}
        for step in steps:
            own: dict[str, Any] = {step.tensor.stored.name: (layout := stored_layout(step))}
            if isinstance(layout, QuantizedLayout):
                own = writer.entry_layouts(_module(step), layout)
            if taken := own.keys() & layouts.keys():
                raise ValueError(f"two tensors would be named {quoted(min(taken))}")
            layouts |= own
            owners |= dict.fromkeys(own, step)
        pending: dict[str, Any] = {}

        def produce(name: str) -> Any:
            if name not in pending:
                step = owners[name]
                values = self.convert(step, advance)
                if not isinstance(stored_layout(step), QuantizedLayout):
                    return values
                with blaming(f"tensor {quoted(step.tensor.name)}"):
                    pending.update(writer.entries(_module(step), values))
            return pending.pop(name)

        metadata = self._metadata(output, steps) | {"format": "pt"}
        return safetensors.write(file, layouts, metadata, produce)


def _module(step: Step) -> str:
    return step.tensor.stored.name.removesuffix(".weight")
