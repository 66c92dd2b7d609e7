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
def checked_positions(index: _A, length: int, name: int) -> _A: ...
def unshared(values: _A, target: Array) -> _A: ...
def check_target(target: Array) -> None: ...
