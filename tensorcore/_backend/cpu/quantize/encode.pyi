from collections.abc import Mapping, Sequence

from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType

NOT_FINITE: int
BEYOND_FLOAT32: int
SCALE_OVERFLOW: int
NEGATIVE: int
SUM_ORDER: tuple[int, int, int]

def quantize_blocks(
    values: Array,
    codes: Array,
    scales: Array,
    zero_points: Array | None,
    block: int,
    compute: DType,
    recipe: Mapping[str, object],
    rules: Sequence[Mapping[str, object]],
    threads: int,
) -> int: ...
def largest_finite(values: Array, compute: DType, threads: int) -> float: ...
