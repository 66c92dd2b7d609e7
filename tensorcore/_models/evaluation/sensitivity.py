"""How much each weight's error moves a model's predictions, from one backward pass.

For small errors e that are independent, the KL divergence is half the sum of F e^2, where F is the
diagonal of the Fisher information. F is the mean square of the gradient, when the gradient at the
logits is noise with the covariance diag(p) - p p^T.

Error feedback cancels much of some layers' error and little of others'. For weights that will be
calibrated, each weight's F is scaled by the share of its error that feedback leaves.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryFile

import numpy

import tensorcore as tc
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._models.calibration.moments import BlockMoments, Layer, Moments, head_moments
from tensorcore._models.evaluation.logits import Head, product
from tensorcore._models.evaluation.results import DEFAULT_TOKENS, Sensitivity
from tensorcore._models.evaluation.samples import share_left
from tensorcore._models.roles import ModelTensor
from tensorcore._models.runner import (
    Runner,
    as_torch,
    input_axis,
    read_finite,
    return_free_memory,
    torch,
)


class Probe:
    """Holds one block's weights and their gradients. The blocks' inputs wait in a nameless file."""

    def __init__(
        self,
        runner: Runner,
        tensors: Sequence[ModelTensor],
        text: str | os.PathLike[str],
        is_calibrated: bool = False,
    ) -> None:
        self._runner, self._tensors = runner, {tensor.name: tensor for tensor in tensors}
        self._sequences = torch.split(runner.read_tokens(text, DEFAULT_TOKENS), 1)
        self._found: dict[str, Sensitivity] = {}
        self._is_calibrated = is_calibrated
        # The last sequence is held out to judge feedback on, unless it is the only one.
        self._seen = slice(max(len(self._sequences) - 1, 1))
        self._shares_left: dict[str, float] = {}
        self._generator = torch.Generator().manual_seed(0)
        self.tokens = sum(tokens.numel() for tokens in self._sequences)
        self.stages = 4 * len(runner.blocks)

    def measure(self, advance: Callable[[int], None]) -> dict[str, Sensitivity]:
        """By the name of each tensor that the model uses. Advances by `stages` in all."""
        runner = self._runner
        with TemporaryFile() as file, torch.inference_mode(False), torch.enable_grad():
            places = []
            states = torch.stack([runner.embed(each, read_finite) for each in self._sequences])
            for number in range(len(runner.blocks)):
                places.append(file.tell())
                numpy.save(file, states.numpy())
                states = self._run_block(number, states)
                advance(1)
            return_free_memory()
            gradients = self._through_head(states)
            for number in reversed(range(len(runner.blocks))):
                return_free_memory()
                file.seek(places[number])
                self._through_block(number, numpy.load(file), gradients)
                advance(3)
            # A head that is also the embedding gains nothing from feedback in that second role.
            self._apply_feedback()
            self._through_embeddings(gradients)
        if not all(numpy.isfinite(each.rows).all() for each in self._found.values()):
            raise ValueError("the model's gradients hold NaN or infinity on this text")
        return self._found

    def _run_block(self, number: int, states: torch.Tensor) -> torch.Tensor:
        runner, block = self._runner, self._runner.blocks[number]
        layers = list(filter(self._gets_feedback, block.modules()))
        watched, run = BlockMoments(layers, {}), partial(runner.run_block, number)
        unseen: dict[Layer, torch.Tensor] = {}

        def note(layer: Layer, arguments: tuple[torch.Tensor]) -> None:
            unseen[layer] = arguments[0]

        with runner.loaded(block, read_finite), ExitStack() as hooks:
            outputs = [watched.run(run, hidden, None) for hidden in states[self._seen]]
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(note))
            last = run(states[-1])
        for moments in watched.found():
            if moments.layers[0] in unseen:
                self._foresee_feedback(moments, unseen[moments.layers[0]])
        return torch.stack([*outputs[: len(states) - 1], last])

    def _gets_feedback(self, layer: torch.nn.Module) -> bool:
        if not self._is_calibrated or (axis := input_axis(layer)) is None:
            return False
        tensor = self._tensors.get(self._runner.weight_of(layer).name)
        return tensor is not None and tensor.axis == axis

    def _foresee_feedback(self, moments: Moments, unseen: torch.Tensor) -> None:
        """`unseen` has a held-out sequence's inputs. The first, an attention sink, is left out."""
        tensors = [self._tensors[self._runner.weight_of(layer).name] for layer in moments.layers]
        inputs = unseen.detach().flatten(0, -2)[1:].numpy()
        with blaming(f"tensor {quoted(tensors[0].name)}"):
            covariance = moments.finish()
            self._shares_left |= {t.name: share_left(t, covariance, inputs) for t in tensors}

    def _apply_feedback(self) -> None:
        for name in self._shares_left.keys() & self._found.keys():
            self._found[name].rows[:] *= self._shares_left[name]
            self._found[name].columns[:] *= self._shares_left[name]

    def _through_head(self, states: torch.Tensor) -> torch.Tensor:
        runner = self._runner
        if self._gets_feedback(runner.network.get_output_embeddings()):
            seen = zip(self._sequences[self._seen], states[self._seen], strict=True)
            unseen = runner.head_input(self._sequences[-1], states[-1])
            self._foresee_feedback(head_moments(runner, seen), unseen)
        head, gradients = Head(self._runner), torch.empty_like(states)
        coarse_inputs = 0.0
        for tokens, hidden, gradient in zip(self._sequences, states, gradients, strict=True):
            for piece in head.pieces(tokens.shape[1]):
                given = hidden[:, piece].detach().requires_grad_()
                logits = self._runner.logits(tokens[:, piece], given, head)
                (outer,) = torch.autograd.grad(logits, head.output, self._noise(logits.detach()))
                inner = product(outer, head.matrix)
                (gradient[:, piece],) = torch.autograd.grad(head.input, given, inner)
                coarse_inputs += _rounding_cost(head.input, inner, 256)
                coarse_inputs -= _rounding_cost(head.input, inner, 32)
                # The head's own gradient is never formed, since it is as large as the head.
                outputs, inputs = outer[0].square_(), head.input.detach()[0].square()
                self._add(head.stored.name, inputs.sum(1) @ outputs, outputs.sum(1) @ inputs)
        head.stored.release()
        if found := self._found.get(head.stored.name):
            cost = max(coarse_inputs, 0) / self.tokens
            self._found[head.stored.name] = found._replace(coarse_inputs=cost)
        return gradients

    def _noise(self, logits: torch.Tensor) -> torch.Tensor:
        """Random signs vary less than sampled labels do, with the same covariance."""
        p = logits.softmax(-1)
        signs = torch.randint(2, p.shape, generator=self._generator, dtype=torch.int8) * 2 - 1
        noise = p.sqrt().mul_(signs)
        return noise.sub_(p.mul_(noise.sum(-1, keepdim=True)))

    def _through_block(self, number: int, inputs: numpy.ndarray, gradients: torch.Tensor) -> None:
        block = self._runner.blocks[number]
        with self._runner.loaded(block):
            weights = self._tracked(block)
            for hidden, gradient in zip(torch.from_numpy(inputs), gradients, strict=True):
                given = hidden.detach().requires_grad_()
                self._runner.run_block(number, given).backward(gradient)  # type: ignore[no-untyped-call]
                gradient[...] = given.grad
                self._collect(weights)

    def _through_embeddings(self, gradients: torch.Tensor) -> None:
        runner, weights = self._runner, dict[str, torch.Tensor]()
        base = runner.network.base_model
        table = runner.weight_of(runner.network.get_input_embeddings()).name
        # The runner fills these weights only while it calls the model.
        with base.register_forward_pre_hook(lambda *_: weights.update(self._tracked(base))):
            for tokens, gradient in zip(self._sequences, gradients, strict=True):
                if (hidden := runner.embed(tokens)).requires_grad:
                    hidden.backward(gradient)  # type: ignore[no-untyped-call]
                    self._collect(weights, {table: numpy.unique(tokens.numpy())})

    def _tracked(self, module: torch.nn.Module) -> dict[str, torch.Tensor]:
        """The weights to measure, by their stored names. From now on they get gradients."""
        own = module.named_parameters(self._runner.names[module])
        named = {self._runner.stored[name].name: parameter for name, parameter in own}
        return {
            name: each.requires_grad_() for name, each in named.items() if name in self._tensors
        }

    def _collect(
        self, weights: dict[str, torch.Tensor], rows: dict[str, numpy.ndarray] | None = None
    ) -> None:
        """`rows` says which of a tensor's rows a weight holds, if not all."""
        for name, weight in weights.items():
            if weight.grad is None:
                continue
            tensor, squares, weight.grad = self._tensors[name], weight.grad.square_(), None
            if squares.ndim != len(tensor.blocked_shape):
                squares = squares.reshape(tensor.blocked_shape)
            squares = squares.movedim(tensor.axis, -1).flatten(0, -2)
            self._add(name, squares.sum(1), squares.sum(0), (rows or {}).get(name, ...))

    def _add(self, name: str, rows: torch.Tensor, columns: torch.Tensor, at: object = ...) -> None:
        if tensor := self._tensors.get(name):
            length = tensor.blocked_shape[tensor.axis]
            empty = Sensitivity(numpy.zeros(tensor.size // length), numpy.zeros(length))
            found = self._found.setdefault(name, empty)
            found.rows[at] += rows.numpy() / self.tokens  # type: ignore[call-overload]
            found.columns[:] += columns.numpy() / self.tokens


def _rounding_cost(inputs: torch.Tensor, gradients: torch.Tensor, block: int) -> float:
    """The KL that int8 inputs would add, summed over the tokens."""
    exact = inputs.detach()
    errors = as_torch(tc.quantize(exact.numpy(), f"int8:{block}:f32")) - exact
    return float((errors * gradients).sum(-1).square().sum()) / 2
