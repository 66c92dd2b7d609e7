from tensorcore._backend.plans.quantize import QuantizePlan
from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView
from tensorcore._dtypes.descriptor import DType

SUM_ORDER: tuple[int, int, int]

def quantize(
    values: Array, view: BlockView, plan: QuantizePlan, retry: bool, error_factors: Array | None
) -> int: ...
def largest_finite(values: Array, compute: DType) -> float: ...
