"""A quantized matrix that passes for a float parameter."""

from typing import Any, Self

import torch
from torch.utils._pytree import tree_map_only

import tensorcore as tc
from tensorcore._torch import operators
from tensorcore._torch.packing import is_packed_as, pack, packing_of, unpack

aten = torch.ops.aten


class QuantizedWeight(torch.Tensor):
    """The `weight` of a quantized layer: a frozen float matrix, stored as the bytes in `packed`.

    Its `dtype` is only that of the values that it gives. `to`, `clone`, `detach` and `copy_` keep
    it quantized. Any other function sees a dequantized copy.
    """

    packed: torch.Tensor
    description: str

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls, packed: torch.Tensor, description: str, shape: tuple[int, ...], dtype: torch.dtype
    ) -> Self:
        return cls._make_wrapper_subclass(cls, shape, dtype=dtype, device=packed.device)

    def __init__(
        self, packed: torch.Tensor, description: str, shape: tuple[int, ...], dtype: torch.dtype
    ) -> None:
        self.packed, self.description = packed, description

    @property
    def scheme(self) -> tc.Scheme:
        """The block-scaled format."""
        return packing_of(self.description).scheme

    def quantized(self) -> tc.QuantizedTensor:
        """The codes and scales, with no copy."""
        return unpack(self.packed, self.description)

    def dequantize(self) -> torch.Tensor:
        """The values, as a plain tensor of `dtype`."""
        return operators.dequantize(self.packed, self.description, self.dtype)  # type: ignore[no-any-return]

    def __repr__(self) -> str:  # type: ignore[override]
        return f"QuantizedWeight({self.scheme}, shape={tuple(self.shape)}, dtype={self.dtype})"

    def __tensor_flatten__(self) -> tuple[list[str], tuple[str, torch.dtype]]:
        return ["packed"], (self.description, self.dtype)

    @staticmethod
    def __tensor_unflatten__(inner: Any, context: Any, shape: Any, strides: Any) -> torch.Tensor:
        description, dtype = context
        return QuantizedWeight(inner["packed"], description, shape, dtype)

    def _with(self, packed: torch.Tensor, dtype: torch.dtype | None = None) -> "QuantizedWeight":
        return QuantizedWeight(packed, self.description, self.shape, dtype or self.dtype)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        first, options = arguments[0], options or {}
        if not isinstance(first, cls):
            return _on_values(function, arguments, options)
        # A view of a normal tensor must be a normal tensor, even within inference mode.
        with torch.inference_mode(first.is_inference()) if function.is_view else torch.no_grad():
            return first._apply(function, arguments, options)

    def _apply(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if function in (aten.detach.default, aten.alias.default):
            return self._with(self.packed.detach())
        if function is aten.clone.default:
            return self._with(self.packed.clone())
        dtype = options.get("dtype") or self.dtype
        if function is aten._to_copy.default and dtype.is_floating_point:
            return self._with(self.packed.to(options.get("device"), copy=True), dtype)
        if function is aten.embedding.default:
            return operators.take(arguments[1], self.packed, self.description, self.dtype)
        if function is aten.copy_.default:
            self._assign(arguments[1])
            return self
        if function._schema.is_mutable:
            raise TypeError(f"a quantized weight is frozen, and {function} would change it")
        return _on_values(function, arguments, options)

    def _assign(self, source: torch.Tensor) -> None:
        if isinstance(source, QuantizedWeight):
            if source.description == self.description:
                self.packed.copy_(source.packed)
                return
            source = source.dequantize()
        values = operators.shared(source.to(self.device).expand(self.shape))
        planes = tc.quantize(values, self.scheme).planes()
        for plane in self.scheme.stored_planes:
            self.quantized().planes()[plane.role][...] = planes[plane.role]


def _on_values(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    arguments, options = tree_map_only(
        QuantizedWeight, QuantizedWeight.dequantize, (arguments, options)
    )
    return function(*arguments, **options)


def as_parameter(weight: tc.QuantizedTensor | QuantizedWeight, dtype: torch.dtype) -> Any:
    """A weight that is a parameter already is shared, which ties two layers."""
    if isinstance(weight, tc.QuantizedTensor):
        if weight.ndim != 2 or weight.axis != 1:
            raise ValueError(
                "a layer's weight is a matrix with blocks along axis 1, but this has the shape "
                f"{weight.shape} and blocks along axis {weight.axis}"
            )
        weight = QuantizedWeight(*pack(weight), weight.shape, dtype)
    if not isinstance(weight, QuantizedWeight):
        raise TypeError(f"the weight must come from tc.quantize, not be a {type(weight).__name__}")
    return weight if isinstance(weight, torch.nn.Parameter) else torch.nn.Parameter(weight, False)


def store_as_bytes(module: torch.nn.Module) -> None:
    """Makes the module's state dict hold plain tensors, which any file format can save."""
    if _save not in module._state_dict_hooks.values():
        module.register_state_dict_post_hook(_save)  # type: ignore[no-untyped-call]
        module.register_load_state_dict_pre_hook(_load)  # type: ignore[no-untyped-call]


def _weights(module: torch.nn.Module, prefix: str) -> list[tuple[str, QuantizedWeight]]:
    own: Any = module._parameters.items()
    return [(prefix + name, each) for name, each in own if isinstance(each, QuantizedWeight)]


def _save(module: torch.nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    for key, weight in _weights(module, prefix):
        # With `keep_vars` it is the parameter itself, as `torch.export` needs.
        if state[key] is not weight:
            state[key] = weight.packed.detach()


def _load(
    module: torch.nn.Module,
    state: dict[str, Any],
    prefix: str,
    metadata: dict[str, Any],
    *_: object,
) -> None:
    for key, weight in _weights(module, prefix):
        given = state.get(key)
        if not isinstance(given, torch.Tensor) or isinstance(given, QuantizedWeight):
            continue
        if given.dtype is torch.uint8:
            if not is_packed_as(given, weight.description):
                raise ValueError(
                    f"{key} was not saved from a {weight.scheme} weight of shape "
                    f"{tuple(weight.shape)}; quantize this model as the saved one was"
                )
            state[key] = weight._with(given)
            continue
        if getattr(module, "_floats_are_transposed", False):
            given = given.t()
        # With `assign`, torch would put the floats themselves in the layer.
        if metadata.get("assign_to_params_buffers") and given.shape == weight.shape:
            q = tc.quantize(operators.shared(given), weight.scheme)
            given = QuantizedWeight(*pack(q), q.shape, given.dtype)
        state[key] = given
