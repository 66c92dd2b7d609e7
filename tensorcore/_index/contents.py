"""One state of an index. A state never changes, so a search needs no lock, and a failed edit is
simply dropped.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans.knn import Database
from tensorcore._core.device import Device
from tensorcore._index.ids import Integers
from tensorcore._index.segments import IndexSegment, merged
from tensorcore._ops.knn.metric import Metric
from tensorcore._ops.knn.operands import plan_distances

PREFILTER_SHARE = 0.3  # of the rows' bytes
PREFILTERED_VALUES = 1 << 15  # a smaller index is searched directly
PREFILTERED_SEGMENT_VALUES = 1 << 12  # and so is a smaller segment, which will soon be joined
SMALL_BYTES = 1 << 21  # segments up to this size are joined in pairs
JOINED_AT_ONCE = 8  # larger ones wait until there are so many of about one size

# A linked list of the segments, last first. An addition shares the list that it extends.
Chain = tuple[IndexSegment, "Chain"] | None


class Prefilter(NamedTuple):
    origin: Any
    precision: str  # that the rows were rounded to
    rows_to_go: int  # the additions after which the origin is chosen again


def _last_first(chain: Chain) -> Iterator[IndexSegment]:
    while chain:
        segment, chain = chain
        yield segment


def chained(segments: Iterable[IndexSegment], chain: Chain = None) -> Chain:
    for segment in segments:
        chain = segment, chain
    return chain


class Contents(NamedTuple):
    metric: Metric
    width: int
    device: Device
    chain: Chain = None
    size: int = 0
    next_id: int = 0  # above every id that the index has had
    prefilter: Prefilter | None = None

    @property
    def segments(self) -> list[IndexSegment]:
        return list(_last_first(self.chain))[::-1]

    def find(self, wanted: Integers) -> Iterator[tuple[IndexSegment, Integers, Integers]]:
        """For each segment, which of some ascending ids it has, as `Ids.find` gives them."""
        for segment in self.segments:
            yield segment, *segment.find(wanted)

    def database(
        self, mask: NDArray[numpy.bool] | None, among: Integers | None, queries: int
    ) -> Database:
        sources, start = [], 0
        for segment in self.segments:
            own = None if mask is None else mask[start : (start := start + segment.size)]
            sources.append(segment.source(own, among, queries))
        origin, precision, _ = self.prefilter or (None, None, 0)
        return Database(tuple(sources), origin, precision)

    def edited(self, removed: Integers, added: IndexSegment | None = None) -> "Contents":
        """Without those of some ascending ids that it has, and then with more rows."""
        state = self._without(removed) if len(removed) and removed[0] < self.next_id else self
        if added is not None:
            size, next_id = state.size + added.size, max(state.next_id, added.ids.highest + 1)
            prefilter = state.prefilter
            if prefilter:
                to_go = min(prefilter.rows_to_go, state.size) - added.size
                prefilter = prefilter._replace(rows_to_go=to_go)
            chain = _pushed(state.chain, added, size)
            state = state._replace(chain=chain, size=size, next_id=next_id, prefilter=prefilter)
        return state.prepared(whole=state.size < self.size + (added.size if added else 0))

    def _without(self, removed: Integers) -> "Contents":
        chain, size, has_shrunk = None, self.size, False
        for segment, _, positions in self.find(removed):
            size -= len(positions)
            rest = segment.without(positions) if len(positions) else segment
            has_shrunk |= rest is None or rest.prepared is None
            if rest is not None:
                chain = _pushed(chain, rest, self.size) if has_shrunk else (rest, chain)
        return self._replace(chain=chain, size=size)

    def prepared(self, whole: bool) -> "Contents":
        """With every segment ready to search. Unless `whole`, only the last can be new."""
        backend, prefilter = backend_of(self.device), self.prefilter
        is_large = self.size * self.width >= PREFILTERED_VALUES
        # The first rows may be unlike the rest. Choosing anew at each doubling costs linear time.
        if is_large and (prefilter is None or prefilter.rows_to_go <= 0):
            return self._with_new_origin()
        if self.chain is None:
            return self

        def ready(segment: IndexSegment) -> IndexSegment:
            if segment.prepared is not None:
                return segment
            prepared = backend.new_segment(segment.rows)
            if prefilter and prefilter.origin and segment.rows.size >= PREFILTERED_SEGMENT_VALUES:
                plan = plan_distances(self.metric, [segment.rows])
                if plan.may_multiply:
                    plan = plan._replace(precision=prefilter.precision)
                    backend.build_prefilter(plan, [prepared], prefilter.origin, PREFILTER_SHARE)
            return segment.with_prepared(prepared)

        last, others = self.chain
        chain = chained(map(ready, self.segments)) if whole else (ready(last), others)
        return self._replace(chain=chain)

    def _with_new_origin(self) -> "Contents":
        backend, segments, origin = backend_of(self.device), self.segments, None
        plan = plan_distances(self.metric, [segment.rows for segment in segments])
        fresh = [backend.new_segment(segment.rows) for segment in segments]
        if plan.may_multiply:
            origin = backend.build_prefilter(plan, fresh, None, PREFILTER_SHARE)
        chain = chained(map(IndexSegment.with_prepared, segments, fresh))
        return self._replace(chain=chain, prefilter=Prefilter(origin, plan.precision, self.size))


def _pushed(chain: Chain, segment: IndexSegment, total_rows: int) -> Chain:
    """Only segments of similar size are joined, so each row is copied O(log n) times."""
    while chain and (count := _joinable(chain, segment, total_rows)):
        both = merged([segment, *islice(_last_first(chain), count)][::-1])
        if both is None:
            break
        segment = both
        for _ in range(count):
            chain = chain[1] if chain else None
    return segment, chain


def _joinable(chain: tuple[IndexSegment, Chain], last: IndexSegment, total_rows: int) -> int:
    """How many of the segments before it a new one should be joined with."""
    nbytes = last.rows.nbytes
    if nbytes <= SMALL_BYTES:
        return int(chain[0].rows.nbytes <= 2 * nbytes)
    group = [last, *islice(_last_first(chain), JOINED_AT_ONCE - 1)]
    are_alike = all(not each.is_shared and each.rows.nbytes <= 4 * nbytes for each in group)
    # A join holds its rows twice for a while.
    fits = 2 * sum(each.size for each in group) <= total_rows
    return len(group) - 1 if len(group) == JOINED_AT_ONCE and are_alike and fits else 0
