"""Calibrating on a text: the model runs one block at a time, and is quantized as it goes."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import tensorcore as tc
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import Layout, quantized_layout
from tensorcore._io.protocols import StoredTensor, stored_tensor
from tensorcore._models.calibration.balance import Balance
from tensorcore._models.calibration.base import (
    Calibration,
    in_slabs,
    is_divisible,
    quantizing,
    scheme_of,
)
from tensorcore._models.calibration.moments import (
    BlockMoments,
    Function,
    Layer,
    Moments,
    head_moments,
)
from tensorcore._models.calibration.rows import GradientMoments
from tensorcore._models.chunks import read_values
from tensorcore._models.plan import Step
from tensorcore._models.progress import progress_bar
from tensorcore._models.runner import (
    ExpertLinear,
    Runner,
    as_torch,
    input_axis,
    read_finite,
    return_free_memory,
    rows_of,
    torch,
)
from tensorcore._models.source import Source
from tensorcore._ops.quantize.covariance import Covariance

DEFAULT_TOKENS = 32768
# The sequences whose gradients are taken: few for attention heads, and more for whole layers.
_HEAD_SEQUENCES, _LAYER_SEQUENCES = 2, 16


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
        self._sources = source.translation.sources if source.translation else {}
        by_name = {self._source_of(step): step for step in quantizing(steps)}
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
        self._unchanged = {
            self._source_of(step): step.tensor.name
            for step in steps
            if not (step.changes_values or step.is_named or source.planner.is_kept(step.tensor))
        }
        self._balance = Balance(runner, self._may_rescale)
        self._stored = {stored.name: stored for stored in runner.stored.values()}
        self._places: dict[str, int] = {}
        self._generator = torch.Generator().manual_seed(0)

    @contextmanager
    def prepared(self, shows_progress: bool) -> Iterator[None]:
        # Running a layer on the text counts as twice the work of quantizing it.
        steps = self._steps.items()
        total = sum(step.tensor.size * (1 if layer is self._head else 3) for layer, step in steps)
        with TemporaryFile(dir=self._folder) as self._file:
            with (
                torch.inference_mode(False),
                TemporaryFile(dir=self._folder) as file,
                progress_bar("Calibrating", total, shows_progress) as self._advance,
            ):
                self._calibrate(_States(file))
            # The text may never reach some layers.
            self.names = frozenset(self._places)
            self.gains = frozenset(self._unchanged[name] for name in self._balance.gains)
            yield

    def rescaled(self, step: Step) -> Step:
        original = self._stored.get(self._source_of(step))
        if original is None or (stored := self._balance.scaled(original)) is original:
            return step
        return replace(step, tensor=replace(step.tensor, stored=self._moved(step, stored)))

    def quantize(self, step: Step, saturates: bool) -> tc.QuantizedTensor:
        self._file.seek(self._places[step.tensor.name])
        q: tc.QuantizedTensor = pickle.load(self._file)
        stored = stored_tensor("", quantized_layout(q.scheme, q.shape, q.axis), lambda: q)
        moved: tc.QuantizedTensor = self._moved(step, stored).read()
        return moved

    def _source_of(self, step: Step) -> str:
        return self._sources.get(step.tensor.name, step.tensor.name)

    def _moved(self, step: Step, stored: StoredTensor) -> StoredTensor:
        return self._translation.moves[step.tensor.name](stored) if self._translation else stored

    def _may_rescale(self, module: Layer) -> bool:
        """A calibrated layer, or a norm that stays a wide float and that the user did not name."""
        if module in self._steps:
            scheme = scheme_of(self._steps[module])
            return scheme.block != "tensor" and scheme.block_rows == 1
        stored = self._runner.weight_of(module)
        is_wide = isinstance(stored.layout, Layout) and stored.layout.dtype.bits >= 16
        return len(stored.shape) == 1 and is_wide and stored.name in self._unchanged

    def _calibrate(self, states: "_States") -> None:
        runner, sequences = self._runner, torch.split(self._tokens, 1)
        for index, tokens in enumerate(sequences):
            states[index] = runner.embed(tokens, read_values if index else read_finite)
        for number, block in enumerate(runner.blocks):
            watched = self._run_block(number, states)
            self._balance.choose(block, watched)
            for moments in watched.found():
                self._quantize_all(moments, watched.gradients)
        if self._head in self._steps:
            outputs = ((tokens, states[index]) for index, tokens in enumerate(sequences))
            self._quantize_all(head_moments(runner, outputs), {})

    def _run_block(self, number: int, states: "_States") -> BlockMoments:
        """Replaces the block's inputs by its outputs."""
        runner, block = self._runner, self._runner.blocks[number]
        layers = [layer for layer in block.modules() if layer in self._steps]
        size = sum(self._steps[layer].tensor.size for layer in layers)
        is_last = block is runner.blocks[-1] and input_axis(self._head) == 1
        watched = BlockMoments(layers, self._gradient_moments(layers, is_last))
        with runner.loaded(block, read_finite):
            for index, tokens in enumerate(torch.split(self._tokens, 1)):
                loss: Function | None = None
                if watched.gradients and index < (_LAYER_SEQUENCES if is_last else _HEAD_SEQUENCES):
                    loss = partial(self._random_logits, tokens) if is_last else self._random_sum
                states[index] = watched.run(partial(runner.run_block, number), states[index], loss)
                self._advance(2 * size // len(self._tokens))
        return_free_memory()
        return watched

    def _gradient_moments(self, layers: list[Layer], is_last: bool) -> dict[Layer, GradientMoments]:
        """In groups of an attention head. In the last block, a narrow layer is one group."""
        config, found = self._runner.network.config, {}
        width = self._runner.network.get_input_embeddings().embedding_dim
        heads = getattr(config, "num_attention_heads", None) or 1
        for layer in layers:
            rows, scheme = (
                layer.weight.shape[input_axis(layer) == 0],
                scheme_of(self._steps[layer]),
            )
            size = getattr(config, "head_dim", None) or width // heads
            size = rows if is_last and rows <= width else size
            has_own_scales = is_divisible(scheme) and scheme.block_rows == 1
            if has_own_scales and rows % size == 0 and not isinstance(layer, ExpertLinear):
                found[layer] = GradientMoments(rows, size)
        return found

    def _random_sum(self, hidden: torch.Tensor) -> torch.Tensor:
        """Every direction of a block's output counts alike, relative to each token's size."""
        noise = torch.randn(hidden.shape, generator=self._generator, dtype=hidden.dtype)
        sizes: torch.Tensor = hidden.detach().norm(dim=-1, keepdim=True)
        return (hidden * noise / sizes.clamp(min=1e-30)).sum()

    def _random_logits(self, tokens: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        """At each place, the logit of a random token of the text, less the mean of such logits."""
        stored = self._runner.weight_of(self._head)
        drawn = tokens[0, torch.randperm(tokens.shape[1], generator=self._generator)]
        rows = as_torch(rows_of(read_values(stored), drawn))
        stored.release()
        return (self._runner.head_input(tokens, hidden) * (rows - rows.mean(0))).sum()

    def _quantize_all(self, moments: Moments, gradients: Mapping[Layer, GradientMoments]) -> None:
        with self._blaming(moments.layers[0]):
            covariance = moments.finish()
        for layer in moments.layers:
            step = self._steps[layer]
            with self._blaming(layer):
                q = self._quantized(layer, covariance, gradients.get(layer))
            self._places[step.tensor.name] = self._file.tell()
            pickle.dump(q, self._file, pickle.HIGHEST_PROTOCOL)
            self._advance(step.tensor.size)
        del covariance, q
        return_free_memory()

    def _quantized(
        self, layer: Layer, covariance: Covariance, gradients: GradientMoments | None
    ) -> tc.QuantizedTensor:
        stored = self._balance.scaled(self._runner.weight_of(layer))
        scheme = scheme_of(self._steps[layer])
        values, axis = read_values(stored), input_axis(layer) or 0
        quantize = partial(tc.quantize, scheme=scheme, overflow="saturate", covariance=covariance)
        if gradients is not None:
            weight = as_torch(values)
            stored.release()
            if (q := gradients.quantize(weight if axis else weight.T, quantize)) is not None:
                return q if axis else q.T
            del weight
        return in_slabs(stored, values, scheme, axis, lambda slab, _: quantize(slab, axis=axis))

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
