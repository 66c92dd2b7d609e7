"""A model's logits, a few tokens at a time, from an output head that is never widened."""

from collections.abc import Iterator
from typing import Any

import tensorcore as tc
from tensorcore._models.chunks import read_values
from tensorcore._models.runner import Reader, Runner, as_torch, torch

# The logits held at once, and the fewest tokens that keep the head's product efficient.
_PIECE_VALUES, _LEAST_TOKENS = 1 << 22, 32


def product(x: torch.Tensor, matrix: Any) -> torch.Tensor:
    result = tc.matmul(x.detach().numpy(), matrix, dtype="float32", precision="float32")
    return torch.from_numpy(result.numpy())


class Head(torch.nn.Module):
    """Takes the output head's place. Autograd stops at `output`, and goes on from `input`."""

    def __init__(self, runner: Runner, read: Reader = read_values) -> None:
        super().__init__()
        own = runner.network.get_output_embeddings()
        if not isinstance(own, torch.nn.Linear):
            raise ValueError("the model's output head is not a linear layer")
        self.stored = runner.weight_of(own)
        values = read(self.stored)
        self.matrix = values if isinstance(values, tc.QuantizedTensor) else tc.asarray(values)
        biases = [name for name, each in runner.network.named_parameters() if each is own.bias]
        self.bias = as_torch(read(runner.stored[biases[0]])) if biases else None
        self.weight = torch.empty(0)  # some models read its dtype or device

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        self.input = hidden
        self.output = product(hidden, self.matrix.T).requires_grad_(hidden.requires_grad)
        return self.output if self.bias is None else self.output + self.bias

    def pieces(self, tokens: int) -> Iterator[slice]:
        step = max(_PIECE_VALUES // self.stored.shape[0], _LEAST_TOKENS)
        return (slice(start, min(start + step, tokens)) for start in range(0, tokens, step))
