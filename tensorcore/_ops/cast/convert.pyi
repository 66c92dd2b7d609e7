from collections.abc import Sequence
from typing import TypeVar

from tensorcore._core.array import Array
from tensorcore._core.counters import Counters
from tensorcore._core.device import Device
from tensorcore._dtypes.descriptor import DType

_A = TypeVar("_A", bound=Array)

def rounds_plainly(dtype: DType, device: Device) -> bool: ...
def cast_into(
    out: _A,
    source: Array,
    rounding: str | None = None,
    overflow: str | None = None,
    rng: Counters | None = None,
) -> _A: ...
def astype(
    array: _A,
    dtype: object,
    rounding: str | None,
    overflow: str | None,
    rng: Counters | None,
    copy: bool,
    out: _A | None,
) -> _A: ...
def converted(source: _A, dtype: DType) -> _A: ...
def copied(source: _A) -> _A: ...
def reshape(array: _A, shape: int | Sequence[int], copy: bool | None = None) -> _A: ...
def overflow_error(
    value: object, position: int, shape: tuple[int, ...], dtype: DType
) -> OverflowError: ...
