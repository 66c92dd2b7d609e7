from collections.abc import Sequence

from tensorcore._core.device import Device
from tensorcore._tensor import Tensor

def asarray(
    obj: object,
    /,
    dtype: object = None,
    *,
    device: Device | str | None = None,
    copy: bool | None = None,
) -> Tensor: ...
def frombuffer(
    buffer: object,
    dtype: object = None,
    *,
    shape: int | Sequence[int] | None = None,
    offset: int = 0,
) -> Tensor: ...
def empty(
    shape: int | Sequence[int], dtype: object = None, *, device: Device | str | None = None
) -> Tensor: ...
def zeros(
    shape: int | Sequence[int], dtype: object = None, *, device: Device | str | None = None
) -> Tensor: ...
