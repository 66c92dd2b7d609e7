"""What either back end takes to compute distances or to search.

A score is the float64 value that ranks a row for a query, least first. A distance follows from it.
"""

from collections.abc import Callable, Mapping
from operator import attrgetter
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
    @property
    def prefilter(self) -> Mapping[str, Array]: ...


class Source(NamedTuple):
    """The rows of a segment that a search may return. Its arrays are contiguous, on the device."""

    segment: Segment
    allowed: int  # how many
    first_id: int = 0  # the ids count up from this, unless they are listed
    ids: Array | None = None  # int64, for each of the segment's rows
    mask: Array | None = None  # bool, for each of them
    positions: Array | None = None  # int64, ascending, in place of a mask

    @property
    def scanned(self) -> int:
        return self.segment.rows.shape[0] if self.positions is None else self.allowed


_allowed = attrgetter("allowed")


class Database(NamedTuple):
    """The rows to search. Their ids are distinct, and break ties."""

    sources: tuple[Source, ...]
    origin: Any = None  # from `Backend.build_prefilter`
    precision: str | None = None  # that an index built its prefilter under; None if not indexed

    @property
    def size(self) -> int:
        return sum(map(_allowed, self.sources))


class Radius(NamedTuple):
    """A pair matches if its distance, rounded to the result's format, is within `distance`."""

    distance: float
    is_least: bool  # whether larger is nearer
    inner: float  # every score up to this matches
    outer: float  # no score above this does
    most_matches: int


class Neighbours(NamedTuple):
    """A search's results: contiguous arrays of the shape (queries, k), or flat for a radius."""

    distances: Any
    indices: Any
    scores: Any  # None unless asked for
