from collections.abc import Sequence
from typing import Any, final

from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType
from tensorcore._ops.reducing.reduction_recipes import Stage

def set_fusing(enabled: bool) -> None: ...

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
