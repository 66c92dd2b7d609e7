"""What either back end takes to compute distances or to search.

A score is the float64 value that ranks a row for a query, least first. A distance follows from it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._dtypes.descriptor import DType

# The functors of _csrc/shared/metrics.h: those with a matmul form, those with a popcount form, all.
MATMUL_METRICS = ("l2", "cosine", "correlation", "inner_product")
SET_METRICS = ("hamming", "jaccard", "dice", "russell_rao")
BIT_METRICS = ("l2", "l1", "lp", "inner_product", *SET_METRICS, "canberra")
METRICS = (
    *("l2", "l1", "linf", "lp", "cosine", "correlation", "inner_product", *SET_METRICS),
    *("canberra", "bray_curtis", "hellinger", "jensen_shannon", "kl_divergence"),
)
MOST_MATMUL_COLUMNS = 1 << 16  # the prefilter's int32 accumulators are exact up to this width
PREFILTERED_SHARE = 1 / 20  # if k is a larger share of the rows, too few could be pruned


class DistancePlan(NamedTuple):
    """A metric under the current policy, for operands of known formats and width."""

    name: str
    width: int
    p: float
    whole_p: int  # p, if it is a small integer; else 0
    squared: bool
    has_float64: bool  # among the operands or their planes
    precision: str  # what float32 operands are rounded to first
    counts_bits: bool  # whether the rows are 1-bit, and compared by popcount
    may_multiply: bool  # whether a matmul may estimate the scores
    result: DType
    device: Device
    allocate: Callable[[DType, Any], Array]  # scratch memory of a shape, on the device

    def may_prefilter(self, k: int, rows: int) -> bool:
        return self.may_multiply and k <= PREFILTERED_SHARE * rows


class Segment(Protocol):
    """One matrix of a database's rows, with whatever its back end keeps beside them."""

    @property
    def rows(self) -> Any: ...


class Database(NamedTuple):
    """The rows to search, numbered through the segments in order."""

    segments: tuple[Segment, ...]
    size: int
    origin: Any = None  # from `Backend.build_prefilter`
    precision: str | None = None  # that an index built its prefilter under; None if not indexed


class Neighbours(NamedTuple):
    """A search's results: contiguous arrays of the shape (queries, k)."""

    distances: Any
    indices: Any
    scores: Any  # None unless asked for
