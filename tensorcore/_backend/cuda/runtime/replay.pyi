from collections.abc import Callable

from typing_extensions import disjoint_base

from tensorcore._backend.cuda.runtime.context import Context
from tensorcore._core.array import Array

@disjoint_base
class Variation:
    def __init__(self, numbers: tuple[int, ...], first_array: int, length: int) -> None: ...

def run_recorded(
    place: Context,
    planner: Callable[..., None],
    settings: tuple[object, ...],
    arrays: list[Array | None],
    variation: Variation,
) -> None: ...
