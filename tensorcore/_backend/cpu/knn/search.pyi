from tensorcore._backend.cpu.knn.distances import DistanceComputer, Segment
from tensorcore._backend.cpu.knn.matches import Matches
from tensorcore._backend.cpu.knn.prefilter import Origin
from tensorcore._backend.plans.knn import Source
from tensorcore._core.array import Array

COPIES: tuple[str, ...]

def find_neighbours(
    computer: DistanceComputer,
    origin: Origin | None,
    queries: Segment,
    sources: tuple[Source, ...],
    distances: Array,
    indices: Array,
    scores: Array | None,
    copy: str = "codes",
) -> str: ...
def find_matches(
    computer: DistanceComputer,
    origin: Origin | None,
    queries: Segment,
    sources: tuple[Source, ...],
    matches: Matches,
) -> None: ...
