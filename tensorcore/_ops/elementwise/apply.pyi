from inspect import Signature
from typing import Any, Self, TypeAlias, final

from tensorcore import Tensor
from tensorcore._ops.elementwise.resolve import TypeRules

_Out: TypeAlias = Tensor | None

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
        numbers: dict[float, object] | None = None,
    ) -> None: ...
    @property
    def __signature__(self) -> Signature: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Self: ...
    def __call__(self, *arguments: object, out: _Out = None) -> Tensor: ...

class Unary(Elementwise):  # type: ignore[misc]
    def __call__(self, x: object, /, *, out: _Out = None) -> Tensor: ...  # type: ignore[override]

class Binary(Elementwise):  # type: ignore[misc]
    def __call__(self, x1: object, x2: object, /, *, out: _Out = None) -> Tensor: ...  # type: ignore[override]

def call_library(name: str, library: Any, *views: Any) -> Any: ...
def where(condition: object, x1: object, x2: object, /, *, out: _Out = None) -> Tensor: ...
def is_operand(value: object) -> bool: ...
