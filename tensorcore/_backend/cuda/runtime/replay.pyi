from collections.abc import Callable

from tensorcore._backend.cuda.runtime.context import Context
from tensorcore._core.array import Array

def run_recorded(
    place: Context, planner: Callable[..., None], settings: tuple[object, ...], arrays: list[Array]
) -> None: ...
