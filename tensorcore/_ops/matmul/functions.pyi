from tensorcore import Tensor
from tensorcore._core.array import Array

def matmul(
    a: object,
    b: object,
    /,
    *,
    dtype: object = None,
    precision: str | None = None,
    allow_tf32: bool | None = None,
    out: Array | None = None,
) -> Tensor: ...
def vecdot(
    a: object,
    b: object,
    /,
    *,
    axis: int = -1,
    dtype: object = None,
    precision: str | None = None,
    allow_tf32: bool | None = None,
    out: Array | None = None,
) -> Tensor: ...
