"""Calibrating on a text: the model runs one block at a time, and is quantized as it goes."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import tensorcore as tc
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import quantized_layout
from tensorcore._io.protocols import stored_tensor
from tensorcore._models.calibration.base import Calibration, quantizing, scheme_of
from tensorcore._models.calibration.layers import (
    BlockCalibration,
    Layer,
    covariance_of,
    input_axis,
)
from tensorcore._models.chunks import read_values
from tensorcore._models.plan import Step
from tensorcore._models.progress import progress_bar
from tensorcore._models.runner import Runner, as_torch, read_finite, torch
from tensorcore._models.source import Source
from tensorcore._ops.quantize.covariance import Covariance

DEFAULT_TOKENS = 32768


class TextCalibration(Calibration):
    """Results wait in a nameless file beside `output`, since a writer has an order of its own."""

    def __init__(
        self, path: Path, limit: int | None, source: Source, steps: Sequence[Step], output: Path
    ) -> None:
        self._runner = runner = Runner(source.model)
        self._tokens = runner.read_tokens(path, limit or DEFAULT_TOKENS)
        self._translation = source.translation
        self._folder = next(folder for folder in output.absolute().parents if folder.is_dir())
        sources = source.translation.sources if source.translation else {}
        by_name = {sources.get(s.tensor.name, s.tensor.name): s for s in quantizing(steps)}
        self._head = runner.network.get_output_embeddings()
        self._steps: dict[Layer, Step] = {}
        for layer in (*runner.blocks.modules(), self._head):
            if (axis := input_axis(layer)) is None:
                continue
            step = by_name.get(runner.weight_of(layer).name)
            if step is not None and (source.translation or step.tensor.axis == axis):
                self._steps[layer] = step
        if not self._steps:
            raise ValueError("none of the tensors that are to be quantized is a linear layer's")
        self.names = frozenset(step.tensor.name for step in self._steps.values())
        self.origin = f"{self._tokens.numel():,} tokens of {path}"
        self._places: dict[str, int] = {}

    @contextmanager
    def prepared(self, shows_progress: bool) -> Iterator[None]:
        total = sum(step.tensor.size for step in self._steps.values())
        with TemporaryFile(dir=self._folder) as self._file:
            with progress_bar("Calibrating", total, shows_progress) as self._advance:
                self._calibrate()
            # The text may never reach some layers.
            self.names = frozenset(self._places)
            yield

    def quantize(self, step: Step, saturates: bool) -> tc.QuantizedTensor:
        self._file.seek(self._places[step.tensor.name])
        q: tc.QuantizedTensor = pickle.load(self._file)
        if self._translation is None:
            return q
        stored = stored_tensor("", quantized_layout(q.scheme, q.shape, q.axis), lambda: q)
        moved: tc.QuantizedTensor = self._translation.moves[step.tensor.name](stored).read()
        return moved

    def _calibrate(self) -> None:
        runner = self._runner
        original = hidden = runner.embed(self._tokens, read_finite)
        for number, block in enumerate(runner.blocks):
            layers = [layer for layer in block.modules() if layer in self._steps]
            quantizers = {layer: partial(self._requantized, layer) for layer in layers}
            run: Callable[[torch.Tensor], torch.Tensor] = partial(runner.run_block, number)
            with runner.loaded(block, read_finite):
                calibration = BlockCalibration(block, run, quantizers, self._blaming)
                original, hidden = calibration.advance(original, hidden)
            del calibration
        if self._head in self._steps:
            # A tied head is the embedding too, so it is not moved to make up for the blocks' error.
            stored = runner.weight_of(self._head)
            with self._blaming(self._head):
                _, covariance = covariance_of(
                    runner.head_input(self._tokens, hidden).flatten(0, -2)
                )
                del original, hidden
                self._keep(self._head, read_values(stored), covariance)
            stored.release()

    def _requantized(
        self, layer: Layer, weight: torch.Tensor, covariance: Covariance
    ) -> torch.Tensor:
        return as_torch(self._keep(layer, weight.detach().numpy(), covariance))

    def _keep(self, layer: Layer, values: object, covariance: Covariance) -> tc.QuantizedTensor:
        step, axis = self._steps[layer], input_axis(layer) or 0
        q = tc.quantize(values, scheme_of(step), axis, overflow="saturate", covariance=covariance)
        self._places[step.tensor.name] = self._file.tell()
        pickle.dump(q, self._file, pickle.HIGHEST_PROTOCOL)
        self._advance(step.tensor.size)
        return q

    def _blaming(self, layer: Layer) -> Any:
        return blaming(f"tensor {quoted(self._runner.weight_of(layer).name)}")
