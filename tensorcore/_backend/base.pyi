from typing import ClassVar

from typing_extensions import disjoint_base

from tensorcore._backend.plans.quantize import QuantizePlan
from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.encoded import BlockView
from tensorcore._dtypes.descriptor import DType
from tensorcore._quant.schemes import Scheme

@disjoint_base
class Backend:
    def __init__(self, device: Device) -> None: ...
    @property
    def device(self) -> Device: ...

    # Memory and streams

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing
    quantizes_on_host: ClassVar[bool]
    def largest_finite(self, values: Array, compute: DType) -> float: ...
    def quantize(self, values: Array, view: BlockView, plan: QuantizePlan, retry: bool) -> int: ...
    def dequantize(self, values: Array, view: BlockView, scheme: Scheme, skipped: int) -> None: ...

    # Distances and nearest neighbours

    # Cold functions

def backend_of(device: Device) -> Backend: ...
