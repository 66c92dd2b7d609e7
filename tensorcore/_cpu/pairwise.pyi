from tensorcore._core.array import Array
from tensorcore._cpu.measures import RowSet, Ruler
from tensorcore._cpu.screens import Origin

def fill_distances(
    ruler: Ruler,
    origin: Origin | None,
    queries: RowSet,
    rows: RowSet,
    out: Array,
    repairs: bool = False,
) -> None: ...
