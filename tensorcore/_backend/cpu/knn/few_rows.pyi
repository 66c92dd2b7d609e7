from tensorcore._backend.cpu.knn.distances import DistanceComputer, Segment
from tensorcore._backend.cpu.knn.prefilter import Origin
from tensorcore._backend.plans.knn import Database
from tensorcore._core.array import Array

MOST_ROWS: int
MOST_K: int

def find_among_few(
    computer: DistanceComputer,
    origin: Origin,
    queries: Segment,
    database: Database,
    distances: Array,
    indices: Array,
    scores: Array | None,
) -> bool: ...
