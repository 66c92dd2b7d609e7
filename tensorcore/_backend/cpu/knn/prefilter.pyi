from typing import final

from tensorcore._backend.cpu.knn.distances import RowSet, Ruler
from tensorcore._core.array import Array

WIDEST: int

@final
class Origin:
    def __init__(self, ruler: Ruler, centre: Array, unit: float) -> None: ...

def summarise(ruler: Ruler, origin: Origin, rows: RowSet, budget: float) -> None: ...
