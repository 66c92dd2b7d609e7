from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView
from tensorcore._quant.schemes import Scheme

def dequantize(values: Array, view: BlockView, scheme: Scheme, skipped: int) -> None: ...
