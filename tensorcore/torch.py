"""torch layers whose weights stay quantized, and fake quantization for training."""

from tensorcore._interop.publishing import publish as _publish
from tensorcore._torch.fake_quantization import fake_quantize
from tensorcore._torch.layers import Embedding, Linear
from tensorcore._torch.swapping import quantize_
from tensorcore._torch.weight import QuantizedWeight

__all__ = ["Embedding", "Linear", "QuantizedWeight", "fake_quantize", "quantize_"]

_publish(__name__)
