from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from typing_extensions import disjoint_base

from tensorcore._backend.plans.feedback import FeedbackParams, Panel
from tensorcore._backend.plans.fit import FitPlan
from tensorcore._backend.plans.fuse import Program, Runner
from tensorcore._backend.plans.knn import Database, DistancePlan, Neighbours, Radius, Segment
from tensorcore._backend.plans.quantize import QuantizePlan
from tensorcore._backend.plans.sort import KeyLayout
from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.encoded import BlockView
from tensorcore._core.policy.resolve import Stream
from tensorcore._dtypes.descriptor import DType
from tensorcore._quant.schemes import Scheme

@disjoint_base
class Backend:
    def __init__(self, device: Device) -> None: ...
    @property
    def device(self) -> Device: ...

    # Memory and streams
    memory: Backend
    dlpack_type: int
    host_readable: bool
    def usable_devices(self) -> list[Device]: ...
    def require(self) -> int: ...
    def copy_bytes(self, out: Array, source: Array) -> None: ...
    def memory_stats(self) -> dict[str, int]: ...
    def empty_cache(self) -> None: ...
    def synchronize(self, stream: Stream) -> None: ...
    def wait_for_stream(self, stream: Stream, other: Stream) -> None: ...
    def stream_handle(self, stream: Stream) -> int: ...
    def wrap_stream(self, source: object, device: Device | None, or_handle: bool) -> Stream: ...
    def order_export(self, array: Array, stream: object) -> None: ...
    def importing(self, index: int) -> AbstractContextManager[int]: ...
    def adopt(
        self, owner: object, address: int, index: int, stream: int | None
    ) -> tuple[Device, object]: ...
    def index_holding(self, address: int) -> int: ...

    # Casts and elementwise operations
    def map_chunk_multiple(self) -> int: ...

    # Fused functions
    def prepare_fused(self, program: Program) -> Runner: ...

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
    def add_at(self, target: Array, positions: Array, values: Array) -> None: ...

    # Attention and rotary embeddings
    def attention_can_read(self, view: BlockView) -> bool: ...
    def attention(
        self,
        out: Array,
        statistics: Array | None,
        q: Array,
        k: Array | BlockView,
        v: Array | BlockView,
        mask: Array | None,
        scale: float,
        diagonal: int,
    ) -> None: ...
    def rope(
        self, out: Array, x: Array, positions: Array, base: float, interleaved: bool, compute: DType
    ) -> None: ...

    # Sorting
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
    def matmul(self, plan: object) -> tuple[int, float] | None: ...
    def quantizing_matmul(self, plan: object, scheme: object) -> bool: ...
    def prefers_real_gemv(self) -> bool: ...
    def host_reads_wait(self) -> bool: ...

    # Quantizing
    quantizes_on_host: ClassVar[bool]
    def largest_finite(self, values: Array, compute: DType) -> float: ...
    def quantize(
        self,
        values: Array,
        view: BlockView,
        plan: QuantizePlan,
        retry: bool,
        error_factors: Array | None = None,
    ) -> int: ...
    def fit(self, values: Array, view: BlockView, plan: FitPlan, weights: Array | None) -> int: ...
    def round_with_feedback(self, panel: Panel, params: FeedbackParams) -> None: ...
    def dequantize(self, values: Array, view: BlockView, scheme: Scheme, skipped: int) -> None: ...

    # Distances and nearest neighbours
    def pairwise_distances(self, plan: DistancePlan, x: Any, y: Any, out: Array) -> None: ...
    def repair_distances(
        self, plan: DistancePlan, x: Any, y: Any, out: Array, may_be_needed: Callable[[], bool]
    ) -> None: ...
    def new_segment(self, rows: Any) -> Segment: ...
    def build_prefilter(
        self, plan: DistancePlan, segments: Sequence[Segment], origin: Any, share: float
    ) -> Any: ...
    def restore_prefilter(
        self,
        plan: DistancePlan,
        segments: Sequence[Segment],
        arrays: Sequence[dict[str, Array]],
        centre: Array,
        unit: float,
    ) -> Any: ...
    def knn(
        self, plan: DistancePlan, queries: Any, database: Database, out: Neighbours
    ) -> None: ...
    def range_search(
        self,
        plan: DistancePlan,
        queries: Any,
        database: Database,
        radius: Radius,
        counts: Array,
        out: Neighbours,
    ) -> None: ...

    # Cold functions
    library_flushes_subnormals: bool
    def library_can_share(self, array: Array) -> bool: ...
    def call_library(
        self,
        function: Callable[..., Any],
        arrays: Sequence[Array],
        in_place: bool,
        work: int,
        uses_blas: bool,
    ) -> Any: ...

def backend_of(device: Device) -> Backend: ...
def all_backends() -> list[Backend]: ...
def cuda_backend() -> Backend: ...
