from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

def in_default_float_mode(function: _F) -> _F: ...
