"""Block-scaled formats."""

from tensorcore._dtypes.schemes import Scheme, scheme, schemes
from tensorcore._ops.quantize import quantize
from tensorcore._ops.quantized import QuantizedTensor

__all__ = ["QuantizedTensor", "Scheme", "quantize", "scheme", "schemes"]
