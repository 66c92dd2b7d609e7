from tensorcore._backend.plans.fit import FitPlan
from tensorcore._core.array import Array
from tensorcore._core.encoded import BlockView

def fit(values: Array, view: BlockView, plan: FitPlan, weights: Array | None) -> int: ...
