from typing import final

from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView
from tensorcore._dtypes.descriptor import DType

@final
class MatmulOperand:
    codes: Array
    view: BlockView | None

@final
class MatmulPlan:
    lhs: MatmulOperand
    rhs: MatmulOperand
    out: Array
    accumulator: DType
    precision: str
    def axis_maps(self) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]: ...
    def real_terms(self) -> tuple[tuple[int, int, bool], ...]: ...
