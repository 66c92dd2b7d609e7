from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType

def fill_integer_range(out: Array, wide: DType, first: int, step: int) -> None: ...
def fill_real_range(
    out: Array,
    first: float,
    span: float,
    steps: float,
    scale: float,
    end: float | None,
    to_integer: str,
) -> None: ...
