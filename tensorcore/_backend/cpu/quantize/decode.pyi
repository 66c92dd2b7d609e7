from collections.abc import Mapping

from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType

def dequantize_blocks(
    values: Array,
    codes: Array,
    scales: Array,
    zero_points: Array | None,
    block: int,
    compute: DType,
    decoding: Mapping[str, object],
    threads: int,
) -> None: ...
