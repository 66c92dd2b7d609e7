from tensorcore._backend.cpu.knn.distances import RowSet, Ruler
from tensorcore._backend.cpu.knn.prefilter import Origin
from tensorcore._core.array import Array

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
