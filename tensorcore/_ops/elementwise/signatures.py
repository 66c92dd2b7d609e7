"""The signatures of the elementwise functions, for type checkers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tensorcore import Tensor
    from tensorcore._core.array import Array


class Unary(Protocol):
    def __call__(self, x: object, /, *, out: Array | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x1: object, x2: object, /, *, out: Array | None = None) -> Tensor: ...
