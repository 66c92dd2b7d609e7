from typing import final

from tensorcore._backend.cpu.knn.distances import DistanceComputer, Segment
from tensorcore._core.array import Array

@final
class Origin:
    def __init__(self, computer: DistanceComputer, centre: Array, unit: float) -> None: ...
    @property
    def centre(self) -> Array: ...
    @property
    def unit(self) -> float: ...

def attach_prefilter(rows: Segment, arrays: dict[str, Array]) -> None: ...
def encode_segment(
    computer: DistanceComputer, origin: Origin, rows: Segment, budget: float
) -> None: ...
