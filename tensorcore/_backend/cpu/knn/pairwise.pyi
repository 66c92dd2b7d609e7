from tensorcore._backend.cpu.knn.distances import DistanceComputer, Segment
from tensorcore._backend.cpu.knn.prefilter import Origin
from tensorcore._core.array import Array

def fill_distances(
    computer: DistanceComputer,
    origin: Origin | None,
    queries: Segment,
    rows: Segment,
    out: Array,
    repairs: bool = False,
) -> None: ...
