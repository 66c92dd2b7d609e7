"""The second moments of each linear layer's inputs, summed a sequence at a time.

Errors that vary from token to token average out in attention. Two kinds do not, and so count for
more: the error in the mean input, and that of an attention sink, which every later token reads.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import tensorcore as tc
from tensorcore._models.calibration.rows import GradientMoments
from tensorcore._models.runner import ExpertLinear, Runner, torch
from tensorcore._ops.quantize.covariance import Covariance

# How many times over the mean input counts.
_MEAN_WEIGHT = 10.0
# As shares of all the other tokens: the sinks themselves, and their mean direction.
_SINKS_SHARE, _SINK_MEAN_SHARE = 0.05, 1.0
# A sequence's first token is a sink, and so is any with a hidden state this many times the median.
_SINK_SIZE = 10.0
# Strips of one triangle take about half the work of the whole product.
_STRIP = 192

Layer = Any
Function = Callable[[torch.Tensor], torch.Tensor]


class Moments:
    """Of the input that `layers` share."""

    def __init__(self, columns: int) -> None:
        self.layers: list[Layer] = []
        self._upper = torch.zeros(columns, columns, dtype=torch.float32)
        self._sum, self._sink_sum = self._upper.new_zeros(2, columns)
        self._tokens = self._sinks = 0

    def add(self, rows: torch.Tensor) -> None:
        self._tokens += len(rows)
        for start in range(0, len(self._upper), _STRIP):
            strip = slice(start, start + _STRIP)
            self._upper[strip, start:].addmm_(rows[:, strip].T, rows[:, start:])

    def add_sequence(self, rows: torch.Tensor, sizes: torch.Tensor) -> None:
        """`sizes` are those of the block's outputs, by which the next norm divides each error."""
        is_sink = sizes > _SINK_SIZE * sizes.median()
        is_sink[0] = True
        sinks = torch.nn.functional.normalize(rows[is_sink], dim=1)
        self._sink_sum += sinks.sum(0)
        self._sinks += len(sinks)
        rows = rows * torch.where(is_sink | (sizes == 0), 0, 1 / sizes)[:, None]
        self._sum += rows.sum(0)
        rows[is_sink] = sinks * rows.norm() * (_SINKS_SHARE / len(sinks)) ** 0.5
        self.add(rows)

    def diagonal(self) -> torch.Tensor:
        return self._upper.diagonal()

    def divide(self, scales: torch.Tensor) -> None:
        """As if each column of the inputs had been divided by its scale."""
        for sums in (self._upper, self._upper.T, self._sum, self._sink_sum):
            sums /= scales

    def finish(self) -> Covariance:
        """Frees the sums."""
        sums = self._upper
        del self._upper
        sampled = sums.diagonal().clone()
        if not sampled.isfinite().all():
            raise ValueError("its inputs hold NaN or infinity when the model runs on this text")
        for start in range(_STRIP, len(sums), _STRIP):
            sums[start : start + _STRIP, :start] = sums[:start, start : start + _STRIP].T
        if self._sinks:
            sink = self._sink_sum / self._sinks
            sums.addr_(sink, sink, alpha=_SINK_MEAN_SHARE * float(sampled.sum()))
            sums.addr_(self._sum, self._sum, alpha=_MEAN_WEIGHT / self._tokens)
        matrix = tc.asarray(sums.numpy())
        covariance = Covariance(matrix, len(sums), self._tokens, matrix, sampled.numpy())
        # With more tokens than columns, feedback gains too much for the check to be worth its time.
        covariance.is_guarded = self._tokens <= len(sums)
        return covariance


def head_moments(runner: Runner, outputs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> Moments:
    """From each sequence's tokens, with the last block's output for them."""
    head = runner.network.get_output_embeddings()
    moments = Moments(runner.weight_of(head).shape[1])
    moments.layers.append(head)
    for tokens, hidden in outputs:
        moments.add(runner.head_input(tokens, hidden)[0])
    return moments


class BlockMoments:
    """Watches some of a block's linear layers. The text may never reach one, such as an expert."""

    def __init__(self, layers: Iterable[Layer], gradients: Mapping[Layer, GradientMoments]) -> None:
        self._layers, self.gradients = list(layers), gradients
        self._moments: dict[Layer, Moments] = {}

    def run(self, block: Function, hidden: torch.Tensor, loss: Function | None) -> torch.Tensor:
        """The block's output for one sequence. The gradients are those of `loss` of it, if any."""
        calls: list[tuple[Layer, torch.Tensor]] = []

        def note(layer: Layer, arguments: tuple[torch.Tensor], output: torch.Tensor) -> None:
            calls.append((layer, arguments[0]))
            if layer in self.gradients and output.requires_grad:
                output.register_hook(self.gradients[layer].add)  # type: ignore[no-untyped-call]

        with ExitStack() as hooks, torch.set_grad_enabled(loss is not None):
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(note))
            output = block(hidden if loss is None else hidden.requires_grad_().clone())
            if loss is not None:
                loss(output).backward()  # type: ignore[no-untyped-call]
        output = output.detach()
        sizes = output.norm(dim=-1).flatten()
        for moments, inputs in self._distinct(calls):
            rows = inputs.detach().flatten(0, -2)
            if len(rows) == len(sizes) > 1 and not isinstance(moments.layers[0], ExpertLinear):
                moments.add_sequence(rows, sizes)
            else:
                moments.add(rows)
        return output

    def found(self) -> list[Moments]:
        return list(dict.fromkeys(self._moments.values()))

    def _distinct(
        self, calls: list[tuple[Layer, torch.Tensor]]
    ) -> Iterable[tuple[Moments, torch.Tensor]]:
        """Layers that take the very same input, such as the query's and the key's, share sums."""
        by_input: dict[int, Moments] = {}
        distinct = {}
        for layer, inputs in calls:
            if layer not in self._moments:
                self._moments[layer] = by_input.get(id(inputs)) or Moments(inputs.shape[-1])
                self._moments[layer].layers.append(layer)
            moments = by_input[id(inputs)] = self._moments[layer]
            distinct[moments, id(inputs)] = moments, inputs
        return distinct.values()
