"""Layers whose weights stay quantized."""

import torch

import tensorcore as tc
from tensorcore._torch import operators
from tensorcore._torch.weight import QuantizedWeight, as_parameter, store_as_bytes


class Linear(torch.nn.Module):
    """`x @ weight.T + bias` by `tc.matmul`, under the policy in force, in the dtype of `x`.

    `weight` has the shape (`out_features`, `in_features`), and is copied; another layer's is
    shared. `dtype` is the one that it reports. Gradients reach `x` and `bias`.
    """

    weight: QuantizedWeight
    bias: torch.nn.Parameter | None

    def __init__(
        self,
        weight: tc.QuantizedTensor | QuantizedWeight,
        bias: torch.Tensor | None = None,
        *,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.weight = as_parameter(weight, dtype)
        self.out_features, self.in_features = weight.shape
        if bias is not None and bias.shape != (self.out_features,):
            raise ValueError(
                f"the bias needs the shape ({self.out_features},), not {tuple(bias.shape)}"
            )
        is_ready = bias is None or isinstance(bias, torch.nn.Parameter)
        self.register_parameter("bias", bias if is_ready else torch.nn.Parameter(bias))  # type: ignore[arg-type]
        store_as_bytes(self)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Takes (..., `in_features`), and gives (..., `out_features`)."""
        if not x.is_floating_point() or x.element_size() < 2:
            raise TypeError(f"Linear takes floats of 16 bits or more, not {x.dtype}")
        weight, bias = self.weight, self.bias
        matmul = operators.matmul if x.requires_grad else operators.plain_matmul
        result: torch.Tensor = matmul(x, weight.packed, weight.description, True)
        return result if bias is None else result + bias.to(result.dtype)

    def extra_repr(self) -> str:
        """What `print` shows of the layer."""
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, scheme={self.weight.scheme}"


class Embedding(torch.nn.Module):
    """Looks up rows of `weight`, and dequantizes only those, to `dtype`.

    `weight` has the shape (`num_embeddings`, `embedding_dim`), and is copied; another layer's is
    shared.
    """

    weight: QuantizedWeight
    padding_idx: int | None = None

    def __init__(
        self, weight: tc.QuantizedTensor | QuantizedWeight, *, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.weight = as_parameter(weight, dtype)
        self.num_embeddings, self.embedding_dim = weight.shape
        store_as_bytes(self)

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        """Takes integers of any shape, and adds an axis of `embedding_dim`."""
        weight = self.weight
        return operators.take(indices, weight.packed, weight.description, weight.dtype)  # type: ignore[no-any-return]

    def extra_repr(self) -> str:
        """What `print` shows of the layer."""
        return f"{self.num_embeddings}, {self.embedding_dim}, scheme={self.weight.scheme}"
