from tensorcore._backend.cpu.knn.distances import RowSet, Ruler
from tensorcore._backend.cpu.knn.prefilter import Origin
from tensorcore._core.array import Array

def fill_distances(
    ruler: Ruler,
    origin: Origin | None,
    queries: RowSet,
    rows: RowSet,
    out: Array,
    repairs: bool = False,
) -> None: ...
