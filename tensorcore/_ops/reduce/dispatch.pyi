from collections.abc import Callable, Sequence
from typing import Any, TypeVar, final

from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType
from tensorcore._ops.reduce.code_orders import CodeOrder
from tensorcore._ops.reduce.plans import Stage

_F = TypeVar("_F", bound=Callable[..., Any])

def set_fusing(enabled: bool) -> None: ...
def with_shortcut(
    recipe_for: Callable[[DType], Recipe], scan: bool = False
) -> Callable[[_F], _F]: ...

@final
class Recipe:
    def __init__(
        self,
        stages: Sequence[Stage],
        carrier: DType,
        result: DType,
        dtype: DType,
        *,
        cast: DType | None = None,
        scan: bool = False,
        per_value: bool = False,
        exact: bool = False,
        needs_values: str | None = None,
        order: CodeOrder | None = None,
    ) -> None: ...
    @property
    def dtype(self) -> DType: ...
    def reduce(
        self,
        source: Array,
        axis: int | Sequence[int] | None,
        keepdims: bool,
        correction: float = 0.0,
    ) -> Any: ...
    def scan_into(self, source: Array, axis: int, target: Array, out: Array) -> None: ...
