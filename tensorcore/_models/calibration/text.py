"""Calibrating on a text: the model runs one block at a time, and is quantized as it goes."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import tensorcore as tc
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import quantized_layout
from tensorcore._io.protocols import stored_tensor
from tensorcore._models.calibration.base import Calibration, in_slabs, quantizing, scheme_of
from tensorcore._models.calibration.moments import BlockMoments, Layer, Moments
from tensorcore._models.chunks import read_values
from tensorcore._models.plan import Step
from tensorcore._models.progress import progress_bar
from tensorcore._models.runner import Runner, read_finite, torch, transformers
from tensorcore._models.source import Source
from tensorcore._ops.quantize.covariance import Covariance

DEFAULT_TOKENS = 32768


class TextCalibration(Calibration):
    """Hidden states and results wait in nameless files beside `output`.

    So memory does not grow with the text, and a writer can take tensors in an order of its own.
    """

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
            if (axis := _input_axis(layer)) is None:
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
        # Running a layer on the text counts as twice the work of quantizing it.
        steps = self._steps.items()
        total = sum(step.tensor.size * (1 if layer is self._head else 3) for layer, step in steps)
        with TemporaryFile(dir=self._folder) as self._file:
            with (
                TemporaryFile(dir=self._folder) as file,
                progress_bar("Calibrating", total, shows_progress) as self._advance,
            ):
                self._calibrate(_States(file))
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

    def _calibrate(self, states: "_States") -> None:
        runner, sequences = self._runner, torch.split(self._tokens, 1)
        for index, tokens in enumerate(sequences):
            states[index] = runner.embed(tokens, read_values if index else read_finite)
        for number, block in enumerate(runner.blocks):
            layers = [layer for layer in block.modules() if layer in self._steps]
            watched = BlockMoments(layers)
            size = sum(self._steps[layer].tensor.size for layer in layers)
            with runner.loaded(block, read_finite):
                for index in range(len(sequences)):
                    states[index] = watched.run(partial(runner.run_block, number), states[index])
                    self._advance(2 * size // len(sequences))
            for moments in watched.found():
                self._quantize_all(moments)
        if self._head in self._steps:
            moments = Moments(runner.weight_of(self._head).shape[1])
            moments.layers.append(self._head)
            for index, tokens in enumerate(sequences):
                moments.add(runner.head_input(tokens, states[index])[0])
            self._quantize_all(moments)

    def _quantize_all(self, moments: Moments) -> None:
        with self._blaming(moments.layers[0]):
            covariance = moments.finish()
        for layer in moments.layers:
            with self._blaming(layer):
                self._keep(layer, covariance)
        # torch cannot use the blocks that our allocator keeps.
        del covariance
        tc.empty_cache()

    def _keep(self, layer: Layer, covariance: Covariance) -> None:
        step, stored = self._steps[layer], self._runner.weight_of(layer)
        scheme, axis = scheme_of(step), _input_axis(layer) or 0

        def quantize(slab: object, _: int) -> tc.QuantizedTensor:
            return tc.quantize(slab, scheme, axis, overflow="saturate", covariance=covariance)

        q = in_slabs(stored, read_values(stored), scheme, axis, quantize)
        self._places[step.tensor.name] = self._file.tell()
        pickle.dump(q, self._file, pickle.HIGHEST_PROTOCOL)
        self._advance(step.tensor.size)

    def _blaming(self, layer: Layer) -> Any:
        return blaming(f"tensor {quoted(self._runner.weight_of(layer).name)}")


class _States:
    """Each sequence's hidden states, in a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __setitem__(self, index: int, hidden: torch.Tensor) -> None:
        self._shape = hidden.shape
        self._file.seek(index * hidden.nbytes)
        self._file.write(hidden.contiguous().numpy().data)

    def __getitem__(self, index: int) -> torch.Tensor:
        hidden = torch.empty(self._shape, dtype=torch.float32)
        self._file.seek(index * hidden.nbytes)
        self._file.readinto(hidden.numpy().data)  # type: ignore[attr-defined]
        return hidden


def _input_axis(module: torch.nn.Module) -> int | None:
    """Of a linear layer's weight. None for any other module."""
    if isinstance(module, torch.nn.Linear):
        return 1
    return 0 if isinstance(module, transformers.Conv1D) else None
