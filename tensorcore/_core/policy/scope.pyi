from collections.abc import Callable
from typing import Any, Self, TypeVar, final

from typing_extensions import disjoint_base

_Function = TypeVar("_Function", bound=Callable[..., Any])

@disjoint_base
class Scope:
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: object, traceback: object, /) -> None: ...
    def __call__(self, function: _Function, /) -> _Function: ...

@final
class Frame: ...
