from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView

def can_read(view: BlockView) -> bool: ...
def attention(
    out: Array,
    statistics: Array | None,
    q: Array,
    k: Array | BlockView,
    v: Array | BlockView,
    mask: Array | None,
    scale: float,
    diagonal: int,
) -> None: ...
