from typing import final

from tensorcore._backend.plans.reduce import PreparedReduction, ReductionPlan

@final
class CpuReduction(PreparedReduction):
    def __init__(self, plan: ReductionPlan) -> None: ...

def set_fusing(enabled: bool) -> None: ...
