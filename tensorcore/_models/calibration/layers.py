"""Quantizing a block's linear layers in turn, each for the inputs that those before it now give.

The text runs through the original block, and then through the block as it is quantized. Each layer
is first moved, by ridge regression, toward the weights that would give the original's outputs from
its new inputs. So it makes up for some of the error before it.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorcore as tc
from tensorcore._models.runner import torch, transformers
from tensorcore._ops.quantize.covariance import Covariance

# The regression's ridge, as a share of the diagonal, when there is one token for each column.
_RIDGE = 6.0
_STRIP = 192

Layer = Any
# Quantizes a layer's new weight, in the layer's own shape, and gives the values that result.
Quantizer = Callable[[torch.Tensor, Covariance], torch.Tensor]


def input_axis(module: torch.nn.Module) -> int | None:
    """Of a linear layer's weight. None for any other module."""
    if isinstance(module, torch.nn.Linear):
        return 1
    return 0 if isinstance(module, transformers.Conv1D) else None


def covariance_of(inputs: torch.Tensor) -> tuple[torch.Tensor, Covariance]:
    """Of (tokens, columns). Strips of one triangle take half the work of the whole product."""
    tokens, columns = inputs.shape
    sums = inputs.new_empty(columns, columns)
    for start in range(0, columns, _STRIP):
        strip = inputs[:, start : start + _STRIP].T @ inputs[:, start:]
        sums[start : start + _STRIP, start:], sums[start:, start : start + _STRIP] = strip, strip.T
    if not sums.diagonal().isfinite().all():
        raise ValueError("its inputs hold NaN or infinity when the model runs on this text")
    matrix = tc.asarray(sums.numpy())
    return sums, Covariance(matrix, columns, tokens, matrix)


class BlockCalibration:
    """`run` gives the block's output, and `quantizers` has the layers that are to be quantized."""

    def __init__(
        self,
        block: torch.nn.Module,
        run: Callable[[torch.Tensor], torch.Tensor],
        quantizers: Mapping[Layer, Quantizer],
        blame: Callable[[Layer], Any],
    ) -> None:
        self._run, self._waiting, self._blame = run, dict(quantizers), blame
        self._layers = [module for module in block.modules() if input_axis(module) is not None]
        # The last layer of the attention or of the MLP is the one that gives its result.
        own = [[m for m in part.modules() if m in self._layers] for part in block.children()]
        self._last = {layers[-1] for layers in own if layers}
        self._inputs: dict[Layer, torch.Tensor] = {}
        self._outputs: dict[Layer, torch.Tensor] = {}
        self._shared: tuple[Any, ...] | None = None
        self._drift: torch.Tensor | None = None

    def advance(self, original: torch.Tensor, hidden: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """From the block's input in the original model and in the quantized one, to its outputs."""
        self._shape = original.shape
        with self._watching(after=self._record):
            output = self._run(original)
        change = output - original
        written = sum(self._outputs.values(), torch.zeros(()))
        # Where these layers add straight to the residual stream, they can cancel its error too.
        if (change - written).norm() <= 1e-3 * change.norm():
            self._drift = original - hidden
        del change, written
        # The next norm divides each token's error by this.
        self._sizes = output.norm(dim=-1).reshape(-1, 1).clamp(min=1e-30)
        with self._watching(before=self._quantize, after=self._follow_drift):
            return output, self._run(hidden)

    @contextmanager
    def _watching(self, after: Any, before: Any = None) -> Iterator[None]:
        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(after))
                if before is not None:
                    hooks.enter_context(layer.register_forward_pre_hook(before))
            yield

    def _record(self, layer: Layer, arguments: tuple[torch.Tensor], output: torch.Tensor) -> None:
        """Keeps what is narrow: a last layer's output, and any other's input."""
        inputs = arguments[0]
        if inputs.shape[:-1] != self._shape[:-1]:
            return
        if output.shape == self._shape and layer in self._last:
            # Some models add to it in place.
            self._outputs[layer] = output.clone()
        elif layer in self._waiting:
            self._inputs[layer] = inputs

    def _quantize(self, layer: Layer, arguments: tuple[torch.Tensor]) -> None:
        if (quantizer := self._waiting.pop(layer, None)) is None:
            return
        is_transposed = input_axis(layer) == 1
        weight = layer.weight.T if is_transposed else layer.weight
        with self._blame(layer):
            if layer in self._outputs:
                covariance, step = self._toward_outputs(layer, arguments[0], weight)
            else:
                covariance, mixing = self._toward_inputs(layer, arguments[0])
                step = mixing @ weight
            layer.weight += step.T if is_transposed else step
            layer.weight.copy_(quantizer(layer.weight, covariance))

    def _toward_outputs(
        self, layer: Layer, inputs: torch.Tensor, weight: torch.Tensor
    ) -> tuple[Covariance, torch.Tensor]:
        self._shared = None
        wanted = self._outputs[layer] - (0 if layer.bias is None else layer.bias)
        if self._drift is not None:
            wanted += self._drift
        weighted = inputs.flatten(0, -2) / self._sizes
        sums, covariance = covariance_of(weighted)
        pull = weighted.T @ wanted.flatten(0, -2).div_(self._sizes) - sums @ weight
        tokens = len(weighted)
        del weighted, wanted
        return covariance, _ridge_solve(sums, pull, tokens)

    def _toward_inputs(self, layer: Layer, inputs: torch.Tensor) -> tuple[Covariance, torch.Tensor]:
        """Also the matrix that best predicts the inputs' error from them."""
        original = self._inputs.pop(layer, inputs)
        if self._shared is None or self._shared[0] is not inputs:
            rows = inputs.flatten(0, -2)
            sums, covariance = covariance_of(rows)
            pull = rows.T @ (original - inputs).flatten(0, -2)
            self._shared = inputs, covariance, _ridge_solve(sums, pull, len(rows))
        return self._shared[1], self._shared[2]

    def _follow_drift(self, layer: Layer, _: object, output: torch.Tensor) -> None:
        original = self._outputs.pop(layer, None)
        if original is not None and self._drift is not None:
            self._drift += original - output


def _ridge_solve(sums: torch.Tensor, pull: torch.Tensor, tokens: int) -> torch.Tensor:
    """Overwrites `sums`. With few tokens for its columns, the regression would fit their noise."""
    diagonal = sums.diagonal()
    live = diagonal[diagonal > 0]
    typical = live.median() if len(live) else 1.0
    diagonal += (diagonal + 0.1 * typical) * (0.01 + _RIDGE * len(sums) / tokens)
    return torch.cholesky_solve(pull, torch.linalg.cholesky(sums))
