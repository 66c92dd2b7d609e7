from collections.abc import Sequence
from typing import Any, TypeVar, final

import numpy
from numpy.typing import NDArray

from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType

_A = TypeVar("_A", bound=Array)

@final
class HeldBuffer: ...

def view_of_numpy(cls: type[_A], source: NDArray[Any]) -> _A: ...
def numpy_view(array: Array, numpy_dtype: numpy.dtype[Any]) -> NDArray[Any]: ...
def view_of_buffer(
    cls: type[_A], buffer: object, dtype: DType, shape: int | Sequence[int] | None, offset: int
) -> _A: ...
def packed_bytes(array: Array) -> memoryview | None: ...
