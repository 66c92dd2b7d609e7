from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType

def rope(
    out: Array, x: Array, positions: Array, base: float, interleaved: bool, compute: DType
) -> None: ...
