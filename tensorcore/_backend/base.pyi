from collections.abc import Callable, Sequence
from typing import Any

from typing_extensions import disjoint_base

from tensorcore._backend.plans.knn import Database, DistancePlan, Neighbours, Segment
from tensorcore._core.array import Array
from tensorcore._core.device import Device

@disjoint_base
class Backend:
    def __init__(self, device: Device) -> None: ...
    @property
    def device(self) -> Device: ...

    # Memory and streams

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours
    def pairwise_distances(self, plan: DistancePlan, x: Any, y: Any, out: Array) -> None: ...
    def repair_distances(
        self, plan: DistancePlan, x: Any, y: Any, out: Array, may_be_needed: Callable[[], bool]
    ) -> None: ...
    def new_segment(self, rows: Any) -> Segment: ...
    def build_prefilter(
        self, plan: DistancePlan, segments: Sequence[Segment], origin: Any, share: float
    ) -> Any: ...
    def knn(
        self, plan: DistancePlan, queries: Any, database: Database, mask: Any, out: Neighbours
    ) -> None: ...

    # Cold functions

def backend_of(device: Device) -> Backend: ...
