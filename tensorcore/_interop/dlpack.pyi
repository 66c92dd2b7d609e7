from typing import Any, TypeVar, final

from tensorcore._core.array import Array
from tensorcore._core.device import Device

_A = TypeVar("_A", bound=Array)

GPU_KINDS: tuple[int, ...]
DEVICE_NAMES: dict[int, str]

@final
class Loan: ...

def device_of(array: Array) -> tuple[int, int]: ...
def export(
    array: Array,
    stream: object,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object: ...
def borrow(
    cls: type[_A], source: object, target: Device | None = None, copy: bool | None = None
) -> tuple[_A, bool]: ...
def from_dlpack(
    x: object, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Any: ...
