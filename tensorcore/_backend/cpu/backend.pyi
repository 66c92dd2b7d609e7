from tensorcore._backend.base import Backend
from tensorcore._core.device import Device

def new_backend(device: Device) -> Backend: ...
