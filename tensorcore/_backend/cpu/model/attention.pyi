from tensorcore._core.array import Array

def attention(
    out: Array,
    statistics: Array | None,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    scale: float,
    diagonal: int,
) -> None: ...
