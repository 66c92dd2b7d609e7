from tensorcore._core.array import Array
from tensorcore._cpu.measures import RowSet, Ruler
from tensorcore._cpu.screens import Origin

COPIES: tuple[str, ...]

def find_neighbours(
    ruler: Ruler,
    origin: Origin | None,
    queries: RowSet,
    parts: tuple[RowSet, ...],
    mask: Array | None,
    distances: Array,
    indices: Array,
    keys: Array | None,
    copy: str = "codes",
) -> str: ...
