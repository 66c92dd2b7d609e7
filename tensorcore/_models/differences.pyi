import numpy
from numpy.typing import NDArray

def differences(
    originals: NDArray[numpy.floating], results: NDArray[numpy.floating] | None
) -> tuple[float, float, float, int]: ...
