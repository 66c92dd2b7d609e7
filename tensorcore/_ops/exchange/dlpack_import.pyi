from tensorcore._core.array import Array
from tensorcore._core.device import Device

GPU_KINDS: tuple[int, ...]

def device_name(kind: int) -> str: ...
def borrow(
    cls: type[Array], source: object, target: Device | None = None, copy: bool | None = None
) -> tuple[Array, bool]: ...
