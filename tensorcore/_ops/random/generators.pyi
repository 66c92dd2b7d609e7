from tensorcore._core.array import Array
from tensorcore._core.counters import Counters
from tensorcore._dtypes.descriptor import DType

def fill_integer_range(out: Array, wide: DType, first: int, step: int) -> None: ...
def fill_real_range(
    out: Array,
    first: float,
    span: float,
    steps: float,
    scale: float,
    end: float | None,
    to_integer: str,
) -> None: ...
def fill_samples(counters: Counters, distribution: str, out: Array, *parameters: Array) -> bool: ...
def fill_integers(
    counters: Counters,
    out: Array,
    low: Array,
    high: Array,
    endpoint: bool,
    limits: tuple[int, int],
    small: bool,
) -> bool: ...
def fill_permutation(counters: Counters, out: Array) -> None: ...
