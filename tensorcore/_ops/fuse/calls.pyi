from collections.abc import Callable
from typing import Any, final

@final
class Fused:
    """What `tc.fuse` returns."""

    def __init__(self, function: Callable[..., object]) -> None: ...
    def __call__(self, *arguments: Any, out: Any = None, **options: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Callable[..., Any]: ...
