from tensorcore._backend.cpu.knn.distances import DistanceComputer, Segment
from tensorcore._backend.cpu.knn.prefilter import Origin
from tensorcore._core.array import Array

COPIES: tuple[str, ...]

def find_neighbours(
    computer: DistanceComputer,
    origin: Origin | None,
    queries: Segment,
    segments: tuple[Segment, ...],
    mask: Array | None,
    distances: Array,
    indices: Array,
    scores: Array | None,
    copy: str = "codes",
) -> str: ...
