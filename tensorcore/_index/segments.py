"""An index's rows that are stored together. An edit makes new segments, and changes none."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy
from numpy.typing import NDArray

from tensorcore._backend.plans.knn import Segment, Source
from tensorcore._core.array import Array
from tensorcore._index.ids import Ids, Integers, Removals
from tensorcore._index.storage import joined, taken
from tensorcore._ops.knn.selection import on_device, restricted

# Rewriting a segment once this share is removed copies three rows for each removal.
MOST_REMOVED = 1 / 4


class IndexSegment(NamedTuple):
    rows: Any
    ids: Ids
    is_shared: bool = False  # with the caller, or with a file
    removals: Removals | None = None
    # What the back end searches. An edit fills these in last, once it has joined what it will.
    prepared: Segment | None = None
    device_ids: Array | None = None

    @property
    def size(self) -> int:
        return self.ids.size - (self.removals.count if self.removals else 0)

    def live_ids(self) -> Integers:
        return self.ids.values()[self.removals.live()] if self.removals else self.ids.values()

    def find(self, wanted: Integers) -> tuple[Integers, Integers]:
        """As `Ids.find`, less the removed rows."""
        places, positions = self.ids.find(wanted)
        if self.removals is None or not len(places):
            return places, positions
        is_live = ~self.removals.has(positions)
        return places[is_live], positions[is_live]

    def without(self, positions: Integers) -> "IndexSegment | None":
        if len(positions) == self.size:
            return None
        removals = (self.removals or Removals.none(self.ids.size)).plus(positions)
        rest = self._replace(removals=removals)
        return rest.compacted() if removals.count > MOST_REMOVED * self.ids.size else rest

    def compacted(self) -> "IndexSegment":
        """With no removed rows."""
        if self.removals is None:
            return self
        kept = numpy.flatnonzero(self.removals.live())
        return IndexSegment(taken(self.rows, kept), Ids.of(self.ids.values()[kept]))

    def with_prepared(self, prepared: Segment) -> Self:
        listed = self.ids.listed
        if listed is None or self.device_ids is not None:
            return self._replace(prepared=prepared)
        return self._replace(prepared=prepared, device_ids=on_device(listed, self.rows.device))

    def source(
        self, mask: NDArray[numpy.bool] | None, among: Integers | None, queries: int
    ) -> Source:
        """`mask` has an entry for each live row, and `among` ascends."""
        assert self.prepared is not None
        removals, first_id = self.removals, self.ids.lowest if self.ids.listed is None else 0
        source = Source(self.prepared, self.size, first_id, self.device_ids)
        if mask is not None and removals:
            given, mask = mask, removals.live()
            mask[mask] = given
        if among is not None:
            positions = self.find(among)[1]
            positions = positions if self.ids.order is None else numpy.sort(positions)
            allowed = positions if mask is None else positions[mask[positions]]
            return restricted(source, allowed, queries)
        if mask is not None:
            return restricted(source, mask, queries)
        if removals and removals.mask is None:
            removals.mask = on_device(removals.live(), self.rows.device)
        return source._replace(mask=removals.mask) if removals else source


def merged(segments: Sequence[IndexSegment]) -> IndexSegment | None:
    """One segment of their live rows; or None, if their formats are better kept apart."""
    rows = joined([segment.rows for segment in segments])
    if rows is None:
        return None
    ids = numpy.concatenate([segment.live_ids() for segment in segments])
    if len(ids) < rows.shape[0]:
        live = [
            segment.removals.live() if segment.removals else numpy.ones(segment.size, bool)
            for segment in segments
        ]
        rows = taken(rows, numpy.flatnonzero(numpy.concatenate(live)))
    return IndexSegment(rows, Ids.of(ids))
