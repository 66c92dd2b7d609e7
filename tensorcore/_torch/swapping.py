"""Quantizing a torch model's layers in place."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

import tensorcore as tc
from tensorcore._io.file_errors import quoted
from tensorcore._models.patterns import matching
from tensorcore._models.plan import is_too_coarse_for_embeddings
from tensorcore._models.source import Globs, as_list
from tensorcore._models.targets import Blocks
from tensorcore._torch.layers import Embedding, Linear
from tensorcore._torch.operators import shared
from tensorcore._torch.packing import describe, packing_of
from tensorcore._torch.weight import QuantizedWeight, as_parameter, store_as_bytes

Module = TypeVar("Module", bound=nn.Module)

_EMBEDDING_SCHEME = "q8_0"


class _Use(NamedTuple):
    """One module's hold on a parameter. `name` is from the model, and `leaf` from the module."""

    name: str
    module: nn.Module
    leaf: str

    @property
    def is_conv1d(self) -> bool:
        """transformers' linear layer for GPT-2, which stores (in, out)."""
        kind = type(self.module)
        return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")

    @property
    def replacement(self) -> type[nn.Module] | None:
        """A subclass has a `forward` of its own, and `max_norm` rewrites the table."""
        if self.leaf != "weight":
            return None
        if type(self.module) is nn.Embedding:
            return Embedding if self.module.max_norm is None else None
        return Linear if type(self.module) is nn.Linear or self.is_conv1d else None


def quantize_(
    model: Module,
    scheme: str | tc.Scheme,
    *,
    set: Mapping[str, str | tc.Scheme] | None = None,
    keep: Globs = (),
) -> Module:
    """Turns each `nn.Linear` and `nn.Embedding` into a quantized one, and returns the model.

    As in `tc.convert`, embeddings and the output head keep at least 8 bits, and routers of experts
    are left alone. `set` maps globs of parameter names to other schemes, and `keep` names those to
    leave. Tied weights stay tied. After any failure, the model is as it was.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"quantize_ takes a torch.nn.Module, not a {type(model).__name__}")
    default, weights = tc.scheme(scheme), _weights(model)
    names = [use.name for uses in weights.values() for use in uses]
    if not names:
        raise ValueError("the model has no nn.Linear or nn.Embedding with float weights")
    kept = matching(names, as_list(keep))
    named = {
        name: tc.scheme(own)
        for glob, own in (set or {}).items()
        for name in matching(names, [glob])
    }
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None  # type: ignore[operator]
    has_experts = any("expert" in name for name, _ in model.named_parameters())
    changes = []
    for weight, uses in weights.items():
        chosen = [named[use.name] for use in uses if use.name in named]
        is_router = has_experts and any(_is_router(use.name, weight) for use in uses)
        if any(use.name in kept for use in uses) or (is_router and not chosen):
            continue
        is_embedding = any(
            use.module is head or isinstance(use.module, nn.Embedding) for use in uses
        )
        is_spared = is_embedding and is_too_coarse_for_embeddings(Blocks(default, ""))
        own = chosen[-1] if chosen else tc.scheme(_EMBEDDING_SCHEME) if is_spared else default
        try:
            changes.append((_quantized(weight.T if uses[0].is_conv1d else weight, own), uses))
        except (ValueError, OverflowError) as error:
            error.add_note(f"The parameter is {quoted(uses[0].name)}.")
            raise
    for quantized, uses in changes:
        for use in uses:
            _swap(use, quantized)
    return model


def _weights(model: nn.Module) -> dict[torch.Tensor, list[_Use]]:
    """Every use of each parameter that can be quantized."""
    found: dict[torch.Tensor, list[_Use]] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        path, _, leaf = name.rpartition(".")
        found.setdefault(parameter, []).append(_Use(name, model.get_submodule(path), leaf))
    return {
        weight: uses
        for weight, uses in found.items()
        if weight.is_floating_point() and weight.numel() and type(weight) is nn.Parameter
        if any(use.replacement for use in uses) and len({use.is_conv1d for use in uses}) == 1
    }


def _is_router(name: str, weight: torch.Tensor) -> bool:
    layer = name.split(".")[-2:-1]
    return layer in (["gate"], ["router"]) and weight.shape[0] < weight.shape[-1]


def _quantized(weight: torch.Tensor, scheme: tc.Scheme) -> Any:
    if not weight.is_meta:
        return as_parameter(tc.quantize(shared(weight), scheme), weight.dtype)
    description = describe(scheme, tuple(weight.shape))
    packed = torch.empty(packing_of(description).nbytes, dtype=torch.uint8, device="meta")
    empty = QuantizedWeight(packed, description, weight.shape, weight.dtype)
    return as_parameter(empty, weight.dtype)


def _swap(use: _Use, weight: QuantizedWeight) -> None:
    """The module changes its class, so its hooks and every reference to it stay good."""
    module: Any = use.module
    if use.is_conv1d:
        module._floats_are_transposed = True
    if replacement := use.replacement:
        module.__class__ = replacement
        if replacement is Linear:
            module.out_features, module.in_features = weight.shape
    setattr(module, use.leaf, weight)
    store_as_bytes(module)
