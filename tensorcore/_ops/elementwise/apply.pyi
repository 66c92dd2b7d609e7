from collections.abc import Mapping
from inspect import Signature
from typing import Any, Self, final

from tensorcore import Tensor
from tensorcore._core.array import Array
from tensorcore._ops.elementwise.resolve import TypeRules

@final
class Elementwise(TypeRules):
    __name__: str
    def __init__(
        self,
        name: str,
        doc: str,
        takes: str,
        integers: object = None,
        bools: object = None,
        numbers: Mapping[float, object] | None = None,
    ) -> None: ...
    @property
    def __signature__(self) -> Signature: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Self: ...
    def __call__(self, *arguments: object, out: Array | None = None) -> Tensor: ...

def call_library(name: str, library: Any, *views: Any) -> Any: ...
def where(condition: object, x1: object, x2: object, /, *, out: Array | None = None) -> Tensor: ...
def is_operand(value: object) -> bool: ...
