from typing import TypeVar

from tensorcore._core.array import Array

_A = TypeVar("_A", bound=Array)

def gather(
    array: _A, first_axis: int, indices: tuple[Array, ...], names: tuple[int | None, ...]
) -> _A: ...
def scatter(
    array: Array,
    first_axis: int,
    indices: tuple[Array, ...],
    names: tuple[int | None, ...],
    values: object,
) -> None: ...
