"""Block-scaled formats."""

from tensorcore._dtypes.schemes import Scheme, scheme, schemes
from tensorcore._ops.blocks.quantize import quantize
from tensorcore._ops.blocks.quantized import QuantizedTensor

__all__ = ["QuantizedTensor", "Scheme", "quantize", "scheme", "schemes"]
