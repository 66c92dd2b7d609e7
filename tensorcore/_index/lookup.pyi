import numpy
from numpy.typing import NDArray

def positions_of(
    wanted: NDArray[numpy.int64], listed: NDArray[numpy.int64], order: NDArray[numpy.int64] | None
) -> NDArray[numpy.int64]: ...
