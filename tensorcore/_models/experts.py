"""The experts that transformers fuses, as the linear layers that a checkpoint stores."""

from collections.abc import Iterable
from typing import Any

import torch

_USUAL = ("gate_proj", "up_proj", "down_proj")
# By model_type, the names of an expert's layers. Each of these computes as `_Experts` does.
_LAYERS = {
    "mixtral": ("w1", "w3", "w2"),
    **dict.fromkeys(("qwen2_moe", "qwen3_moe", "olmoe", "deepseek_v3", "glm4_moe"), _USUAL),
}


class ExpertLinear(torch.nn.Linear):
    """Takes only the tokens that are routed to it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False, device="meta", dtype=torch.float32)


class _Experts(torch.nn.ModuleList):
    def __init__(self, fused: Any, names: tuple[str, str, str]) -> None:
        count, width, inner = fused.down_proj.shape
        shapes = dict(zip(names, [(width, inner), (width, inner), (inner, width)], strict=True))
        super().__init__(
            torch.nn.ModuleDict({name: ExpertLinear(*shape) for name, shape in shapes.items()})
            for _ in range(count)
        )
        self._activation = fused.act_fn.forward

    def forward(
        self, hidden: torch.Tensor, choices: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        result = torch.zeros_like(hidden)
        for number, expert in enumerate(self):
            tokens, ranks = torch.where(choices == number)
            if len(tokens):
                (gate, up, down), own = expert.children(), hidden[tokens]
                output = down(self._activation(gate(own)) * up(own))
                result.index_add_(0, tokens, output * weights[tokens, ranks, None])
        return result


def split_experts(network: Any, stored_names: Iterable[str]) -> None:
    """Leaves any other model as it is, and one whose checkpoint has its experts fused too."""
    names = _LAYERS.get(network.config.model_type)
    if names and any(".experts.0." in name for name in stored_names):
        for name, module in list(network.named_modules()):
            if name.endswith(".experts"):
                network.set_submodule(name, _Experts(module, names))


def name_in_network(stored_name: str) -> str:
    """transformers renames Mixtral's mixtures as it loads them."""
    return stored_name.replace(".block_sparse_moe.", ".mlp.")
