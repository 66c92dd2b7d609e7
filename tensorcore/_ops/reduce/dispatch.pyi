from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tensorcore import Tensor
from tensorcore._backend.plans.reduce import ReductionPlan
from tensorcore._core.array import Array
from tensorcore._dtypes.descriptor import DType

_F = TypeVar("_F", bound=Callable[..., Any])
_Axes = int | Sequence[int] | None

def reduce(
    plan: ReductionPlan, source: Array, axis: _Axes, keepdims: bool, correction: float = ...
) -> Tensor: ...
def scan_into(plan: ReductionPlan, source: Array, axis: int, target: Array, out: Array) -> None: ...
def with_fast_path(
    plan_for: Callable[[DType], ReductionPlan], scan: bool = False
) -> Callable[[_F], _F]: ...
