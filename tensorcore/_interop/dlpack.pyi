from tensorcore import Tensor
from tensorcore._core.array import Array
from tensorcore._core.device import Device

def device_of(array: Array) -> tuple[int, int]: ...
def export(
    array: Array,
    stream: object,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object: ...
def from_dlpack(
    x: object, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Tensor: ...
