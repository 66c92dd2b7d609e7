import numpy
from numpy.typing import NDArray

def true_positions(flags: NDArray[numpy.bool], count: int) -> NDArray[numpy.int64]: ...
