from collections.abc import Sequence
from typing import NamedTuple

from typing_extensions import disjoint_base

from tensorcore._dtypes.descriptor import DType

class Stage(NamedTuple):
    method: str
    keep: int = ...
    flip: int = 0
    power: float = 1
    root: bool = False
    every: bool = False
    average: bool = False

@disjoint_base
class PreparedReduction: ...

@disjoint_base
class ReductionPlan:
    stages: tuple[Stage, ...]
    ranking: tuple[str, DType, bool] | None
    cast: DType | None
    compute: DType
    result: DType
    dtype: DType
    is_scan: bool
    per_value: bool
    def __init__(
        self,
        stages: Sequence[Stage],
        compute: DType,
        result: DType,
        dtype: DType,
        **options: object,
    ) -> None: ...
