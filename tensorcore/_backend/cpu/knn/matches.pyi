from typing import final

from tensorcore._backend.cpu.knn.distances import DistanceComputer
from tensorcore._backend.plans.knn import Neighbours, Radius
from tensorcore._core.array import Array

@final
class Matches:
    def __init__(
        self, computer: DistanceComputer, radius: Radius, counts: Array, out: Neighbours
    ) -> None: ...
    def write(self) -> None: ...
