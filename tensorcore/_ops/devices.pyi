from collections.abc import Sequence
from typing import TypeVar

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._dtypes.descriptor import DType

_A = TypeVar("_A", bound=Array)

def require_backend(device: Device) -> int: ...
def allocate_shaped(
    cls: type[_A], dtype: DType, shape: int | Sequence[int], device: Device, zeroed: bool = False
) -> _A: ...
def host_can_read(device: Device) -> bool: ...
def check_same_device(a: Array, b: Array) -> int: ...
