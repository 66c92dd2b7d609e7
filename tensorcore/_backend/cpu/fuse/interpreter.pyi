from typing import Any, final

from tensorcore._backend.plans.fuse import Program
from tensorcore._core.device import Device

@final
class Interpreter:
    def __init__(self, program: Program, device: Device) -> None: ...
    def run(self, shape: tuple[int, ...], operands: list[Any], first: int) -> None: ...
