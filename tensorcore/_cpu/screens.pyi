from typing import final

from tensorcore._core.array import Array
from tensorcore._cpu.measures import RowSet, Ruler

WIDEST: int

@final
class Origin:
    def __init__(self, ruler: Ruler, centre: Array, unit: float) -> None: ...

def summarise(ruler: Ruler, origin: Origin, rows: RowSet, budget: float) -> None: ...
