"""Scales for a layer's columns, which the norm or layer that feeds it undoes, as in AWQ.

The columns of a block share one step, so a column of large weights coarsens its neighbours.
Evening them out leaves the model's function as it was.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import tensorcore as tc
from tensorcore._io.layouts import Layout
from tensorcore._io.protocols import StoredTensor, stored_tensor
from tensorcore._models.calibration.moments import BlockMoments, Layer
from tensorcore._models.chunks import read_values
from tensorcore._models.runner import Runner, as_torch, torch

# In these, each module of `_READERS` is linear in its weight, and only the layers listed read it.
_MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
_READERS = {
    "input_layernorm": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "post_attention_layernorm": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp.up_proj": ("mlp.down_proj",),
}
# A scale goes as these powers of the mean squares of its column's inputs and weights.
_INPUT_POWER, _WEIGHT_POWER = 0.1, -0.4
# Activations grow by at most this factor, since they may have to fit float16.
_LARGEST_SCALE = 4.0


class Balance:
    """`may_change` says whether a module's weight may be rescaled.

    `gains` has the new weight of each norm, by its stored name.
    """

    def __init__(self, runner: Runner, may_change: Callable[[Layer], bool]) -> None:
        self._runner, self._may_change = runner, may_change
        self.gains: dict[str, tc.Tensor] = {}
        self._columns: dict[str, torch.Tensor] = {}
        self._rows: dict[str, torch.Tensor] = {}

    def choose(self, block: torch.nn.Module, watched: BlockMoments) -> None:
        """Scales all of a block or none, and makes what was `watched` match."""
        moments_of = {layer: moments for moments in watched.found() for layer in moments.layers}
        for feeder, readers in self._readers_in(block).items():
            moments, stored = moments_of[readers[0]], self._runner.weight_of(feeder)
            weights = [self._runner.weight_of(layer) for layer in readers]
            scales = _scales(weights, moments.diagonal())
            if isinstance(feeder, torch.nn.Linear):
                self._rows[stored.name] = 1 / scales
                if feeder in watched.gradients:
                    watched.gradients[feeder].multiply(scales)
            else:
                self.gains[stored.name], scales = _divided(stored, scales)
            moments.divide(scales)
            self._columns |= {weight.name: scales for weight in weights}

    def scaled(self, stored: StoredTensor) -> StoredTensor:
        """The tensor itself, if it has no scales."""
        if (gain := self.gains.get(stored.name)) is not None:
            return stored._replace(read=lambda: gain)
        if stored.name not in self._columns:
            return stored
        layout = Layout(tc.float32, stored.shape)
        return stored_tensor(stored.name, layout, partial(self._read, stored))

    def _read(self, stored: StoredTensor) -> tc.Tensor:
        weight = as_torch(read_values(stored)).mul_(self._columns[stored.name])
        stored.release()
        if stored.name in self._rows:
            weight *= self._rows[stored.name][:, None]
        return tc.asarray(weight.numpy())

    def _readers_in(self, block: torch.nn.Module) -> Mapping[Layer, Sequence[Layer]]:
        if self._runner.network.config.model_type not in _MODEL_TYPES:
            return {}
        get = block.get_submodule
        found = {get(feeder): list(map(get, readers)) for feeder, readers in _READERS.items()}
        has_bias = any(getattr(feeder, "bias", None) is not None for feeder in found)
        modules = [*found, *(layer for readers in found.values() for layer in readers)]
        return found if not has_bias and all(map(self._may_change, modules)) else {}


def _scales(weights: Sequence[StoredTensor], inputs: torch.Tensor) -> torch.Tensor:
    """Each row has steps of its own, so every row counts alike."""
    squares = torch.zeros_like(inputs)
    for stored in weights:
        own = as_torch(read_values(stored)).square_()
        stored.release()
        squares += (1 / own.sum(1).clamp(min=1e-30)) @ own / len(own)
    scales = (inputs + 0.1 * inputs.median()) ** _INPUT_POWER * squares**_WEIGHT_POWER
    return (scales / scales.median()).nan_to_num(1.0).clamp(1 / _LARGEST_SCALE, _LARGEST_SCALE)


def _divided(stored: StoredTensor, scales: torch.Tensor) -> tuple[tc.Tensor, torch.Tensor]:
    """A norm's gain in its own format, and the scales that undo it exactly once it is rounded."""
    gain = tc.asarray(read_values(stored))
    old = as_torch(gain)
    new = as_torch(tc.asarray((old / scales).numpy()).astype(gain.dtype))
    is_lost = (new == 0) | ~new.isfinite()
    kept = torch.where(is_lost, old, new)
    return tc.asarray(kept.numpy()).astype(gain.dtype), torch.where(is_lost, 1, old / new)
