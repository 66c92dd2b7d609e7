from typing import Any, TypeVar

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._dtypes.descriptor import DType

_A = TypeVar("_A", bound=Array)

def as_array(
    cls: type[_A],
    source: object,
    dtype: DType | None = None,
    device: Device | None = None,
    copy: bool | None = None,
) -> _A: ...
def wide_values(cls: type[_A], source: object, dtype: DType, device: Device) -> _A: ...
def assign(out: _A, source: object) -> _A: ...
def set_tensor_class(cls: type[Array]) -> None: ...
def operand(source: object) -> Any: ...
