from typing import final

from tensorcore._backend.plans.reduce import PreparedReduction

@final
class CpuReduction(PreparedReduction): ...

def set_fusing(enabled: bool) -> None: ...
