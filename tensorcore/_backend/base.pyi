from typing import Any

from typing_extensions import disjoint_base

from tensorcore._backend.plans.sort import KeyLayout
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
    reduction_chunk: int
    random_bits_span_output: bool

    # Gather and scatter
    def index_offsets(
        self,
        offsets: Array,
        earlier: Array | None,
        index: Array,
        length: int,
        stride: int,
        checked: bool,
    ) -> bool: ...
    def gather(
        self, array: Array, first_axis: int, axes: int, offsets: Array, dense: Array
    ) -> None: ...
    def scatter(
        self,
        array: Array,
        first_axis: int,
        axes: int,
        offsets: Array,
        dense: Array,
        may_repeat: bool,
    ) -> None: ...

    # Sorting
    library_flushes_subnormals: bool
    max_selection: float
    has_search_kernel: bool
    def recode(
        self, out: Array, source: Array, layout: KeyLayout | None, inverse: bool
    ) -> None: ...
    def counting_sort(self, keys: Array, bits: int) -> bool: ...
    def sort_keys(self, library: Any, keys: Any) -> Any: ...
    def argsort_keys(self, library: Any, keys: Any) -> Any: ...
    def select_first(self, indices: Array, array: Array, layout: KeyLayout) -> None: ...
    def search_sorted(self, needles: Array, ordered: Array, answer: str) -> Any: ...

    # Matrix products

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions

def backend_of(device: Device) -> Backend: ...
