"""The kernels as torch operators, which autograd differentiates and `torch.compile` calls whole."""

from typing import Any

import torch
from torch.utils import dlpack

import tensorcore as tc
from tensorcore._torch.packing import packing_of, unpack

_CPU = tc.device("cpu")


def format_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def shared(x: torch.Tensor) -> tc.Tensor:
    """On the CPU there is no stream to agree on, and a bare capsule is much quicker."""
    x = x.resolve_neg()
    return tc.from_dlpack(dlpack.to_dlpack(x) if x.is_cpu else x.detach())  # type: ignore[attr-defined]


def exported(result: tc.Tensor) -> torch.Tensor:
    """Contiguous, as a compiled graph expects of these operators."""
    source = result.__dlpack__() if result.device is _CPU else result
    return dlpack.from_dlpack(source).contiguous()


def _matmul(
    x: torch.Tensor, packed: torch.Tensor, description: str, is_transposed: bool
) -> torch.Tensor:
    return exported(tc.matmul(shared(x), unpack(packed, description, is_transposed)))


def _matmul_result(
    x: torch.Tensor, packed: torch.Tensor, description: str, is_transposed: bool
) -> torch.Tensor:
    rows, columns = packing_of(description).shape
    return x.new_empty((*x.shape[:-1], rows if is_transposed else columns))


def _save_weight(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    _, packed, ctx.description, ctx.is_transposed = inputs
    ctx.save_for_backward(packed)


def _matmul_gradient(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    (packed,) = ctx.saved_tensors
    return matmul(gradient, packed, ctx.description, not ctx.is_transposed), None, None, None


def _take(
    indices: torch.Tensor, packed: torch.Tensor, description: str, dtype: torch.dtype
) -> torch.Tensor:
    table = unpack(packed, description)
    # `take` would count these from the end, and so turn a label of -100 into a token.
    if indices.numel() and (lowest := int(indices.min())) < 0:
        raise IndexError(f"index {lowest} is out of range for {len(table)} embeddings")
    rows = table.take(shared(indices.reshape(-1)), 0).dequantize(format_name(dtype))
    return exported(rows.reshape(*indices.shape, table.shape[1]))


def _take_result(
    indices: torch.Tensor, packed: torch.Tensor, description: str, dtype: torch.dtype
) -> torch.Tensor:
    return packed.new_empty((*indices.shape, packing_of(description).shape[1]), dtype=dtype)


def _dequantize(packed: torch.Tensor, description: str, dtype: torch.dtype) -> torch.Tensor:
    return exported(unpack(packed, description).dequantize(format_name(dtype)))


def _dequantize_result(packed: torch.Tensor, description: str, dtype: torch.dtype) -> torch.Tensor:
    return packed.new_empty(packing_of(description).shape, dtype=dtype)


def define(name: str, function: Any, result: Any) -> Any:
    """`result` gives the shape and dtype for tracing. `custom_op` would be slower to call."""
    qualified = f"tensorcore::{name}"
    schema = torch.library.infer_schema(function, mutates_args=())
    torch.library.define(qualified, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(qualified, "default", function)
    torch.library.register_fake(qualified, result)
    return getattr(torch.ops.tensorcore, name).default


matmul = define("matmul", _matmul, _matmul_result)
# Autograd's wrapper takes longer than a small product, even where no gradient is wanted.
plain_matmul = define("plain_matmul", _matmul, _matmul_result)
take = define("take", _take, _take_result)
dequantize = define("dequantize", _dequantize, _dequantize_result)
torch.library.register_autograd(matmul, _matmul_gradient, setup_context=_save_weight)
