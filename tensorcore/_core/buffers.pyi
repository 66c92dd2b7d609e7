from collections.abc import Sequence
from typing import Any, TypeVar, final

import numpy
from numpy.typing import NDArray

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._dtypes.descriptor import DType

_A = TypeVar("_A", bound=Array)

@final
class HeldBuffer: ...

def view_of_numpy(cls: type[_A], source: NDArray[Any]) -> _A: ...
def packed_bits(dtype: DType, shape: int | Sequence[int]) -> int: ...
def view_of_address(
    cls: type[_A],
    first: int,
    dtype: DType,
    shape: int | Sequence[int],
    bit_strides: Sequence[int] | None,
    device: Device,
    owner: object,
    readonly: bool = False,
) -> _A: ...
def is_readonly(array: Array) -> bool: ...
def is_byte_contiguous(array: Array) -> bool: ...
def numpy_view(array: Array, numpy_dtype: numpy.dtype[Any]) -> NDArray[Any]: ...
def view_of_buffer(
    cls: type[_A], buffer: object, dtype: DType, shape: int | Sequence[int] | None, offset: int
) -> _A: ...
def packed_bytes(array: Array) -> memoryview | None: ...
