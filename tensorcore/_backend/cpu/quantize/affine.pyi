from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView

def dequantize_affine(values: Array, view: BlockView) -> None: ...
