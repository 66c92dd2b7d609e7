from tensorcore import Tensor

def attention(
    q: object,
    k: object,
    v: object,
    /,
    *,
    causal: bool = False,
    mask: object = None,
    scale: float | None = None,
) -> Tensor: ...
