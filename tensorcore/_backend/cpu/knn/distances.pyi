from collections.abc import Callable, Iterable
from typing import Any, final

from tensorcore._core.array import Array
from tensorcore._core.device import Device

METRICS: tuple[str, ...]
PRODUCT_METRICS: tuple[str, ...]
PREPARED_METRICS: tuple[str, ...]
BIT_METRICS: tuple[str, ...]

@final
class RowSet:
    def __init__(self, rows: object, tensor_scale: float = 1) -> None: ...
    @property
    def rows(self) -> Any: ...
    def __len__(self) -> int: ...

@final
class Ruler:
    def __init__(
        self,
        name: str,
        width: int,
        p: float,
        whole_p: int,
        squared: bool,
        has_float64: bool,
        precision: str,
        counts_bits: bool,
        device: Device,
        allocate: Callable[[int], Array],
    ) -> None: ...
    def load(self, rows: RowSet, positions: Iterable[int], out: Array) -> None: ...
    @property
    def row_length(self) -> int: ...
