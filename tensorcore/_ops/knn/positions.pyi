import numpy
from numpy.typing import NDArray

def true_positions(flags: NDArray[numpy.bool], count: int) -> NDArray[numpy.int64]: ...
def positions_of(
    wanted: NDArray[numpy.int64], listed: NDArray[numpy.int64], order: NDArray[numpy.int64] | None
) -> NDArray[numpy.int64]: ...
