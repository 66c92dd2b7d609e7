from tensorcore import Scheme, Tensor

def matmul(
    a: object,
    b: object,
    /,
    *,
    dtype: object = None,
    precision: str | Scheme | None = None,
    allow_tf32: bool | None = None,
    out: Tensor | None = None,
) -> Tensor: ...
def vecdot(
    a: object,
    b: object,
    /,
    *,
    axis: int = -1,
    dtype: object = None,
    precision: str | Scheme | None = None,
    allow_tf32: bool | None = None,
    out: Tensor | None = None,
) -> Tensor: ...
