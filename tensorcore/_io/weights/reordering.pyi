import numpy
from numpy.typing import NDArray

def gather_fields(
    words: NDArray[numpy.uint8],
    indices: NDArray[numpy.int64],
    bits: int,
    result: NDArray[numpy.uint32],
) -> None: ...
def swap_nibbles(source: NDArray[numpy.uint8], result: NDArray[numpy.uint8]) -> None: ...
