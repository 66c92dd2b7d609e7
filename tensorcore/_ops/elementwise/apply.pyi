from inspect import Signature
from typing import Any, final

@final
class Elementwise:
    __name__: str
    def __init__(
        self,
        name: str,
        doc: str,
        takes: str,
        integers: Elementwise | None = None,
        bools: Elementwise | None = None,
        numbers: dict[float, Elementwise] | None = None,
    ) -> None: ...
    @property
    def __signature__(self) -> Signature: ...
    def __call__(self, *arguments: object, out: object = None) -> Any: ...

def call_library(name: str, library: Any, *views: Any) -> Any: ...
def where(condition: object, x1: object, x2: object, /, *, out: object = None) -> Any: ...
def is_operand(value: object) -> bool: ...
