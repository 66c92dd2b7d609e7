"""An exact index: the rows in segments, with a prefilter that makes searching them again fast."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans.knn import Database, Neighbours, Segment
from tensorcore._index.segments import joined, owned
from tensorcore._ops.knn.functions import search
from tensorcore._ops.knn.metric import Metric, as_metric
from tensorcore._ops.knn.operands import as_batch, as_matrix, check_width, format_of, plan_distances

if TYPE_CHECKING:
    from tensorcore import Tensor

PREFILTER_SHARE = 0.3  # of the rows' bytes
PREFILTERED_VALUES = 1 << 15  # a smaller index is searched directly

# A linked list of the segments, last first. An addition shares the list that it extends.
_Chain = tuple[Segment, "_Chain"] | None


def _in_order(chain: _Chain) -> tuple[Segment, ...]:
    segments = []
    while chain:
        segment, chain = chain
        segments.append(segment)
    return tuple(reversed(segments))


class _Contents(NamedTuple):
    """Never changed, so that a search needs no lock."""

    chain: _Chain = None
    # With these two, an addition need not look at every segment.
    size: int = 0
    examples: tuple[Any, ...] = ()  # the first rows that came in each format
    origin: Any = None  # of the prefilter
    origin_rows: int = 0  # how many there were when it was chosen
    precision: str = "float32"  # that the prefilter was built under

    @property
    def database(self) -> Database:
        return Database(_in_order(self.chain), self.size, self.origin, self.precision)


class FlatIndex:
    """Exact nearest neighbours among rows of any format, for repeated searches.

    The index keeps its own copy of `rows`, and adds at most 30% to their size. `copy=False` shares
    them, as suits a mapped file, and they must then stay unchanged. Any number of threads may
    search and add at once.
    """

    def __init__(self, rows: object, metric: Metric | str = "l2", *, copy: bool = True) -> None:
        self._metric = as_metric(metric)
        # One for each process, since a fork may copy a lock that another thread holds.
        self._adding: dict[int, threading.Lock] = {}
        if isinstance(rows, int):
            raise ValueError(f"rows must be a matrix; an empty one is tc.zeros((0, {rows}))")
        first = as_matrix(rows, "rows")
        self._contents = self._extended(_Contents(), owned(first) if copy else first)

    @property
    def metric(self) -> Metric:
        """What the index measures."""
        return self._metric

    @property
    def width(self) -> int:
        """The number of columns in a row."""
        return int(self._contents.examples[0].shape[1])

    def __len__(self) -> int:
        return self._contents.size

    def __repr__(self) -> str:
        return f"FlatIndex(rows={len(self)}, width={self.width}, metric={self._metric})"

    def add(self, rows: object, *, copy: bool = True) -> None:
        """Appends rows, or one vector, of this width and any format. They take the next indices.

        They are copied, unless `copy=False`.
        """
        more, _ = as_batch(rows, "the new rows", self._contents.examples[0].device)
        check_width(more, "the new rows", self.width, "the index")
        if more.shape[0]:
            more = owned(more) if copy else more
            with self._adding.setdefault(os.getpid(), threading.Lock()):
                self._contents = self._extended(self._contents, more)

    def search(self, queries: object, k: int, mask: object = None) -> tuple[Tensor, Tensor]:
        """The distances and the indices of each query's `k` nearest rows, as `knn` gives them."""
        return search(self._metric, queries, self._contents.database, k, mask)[:2]

    def _ranked(self, queries: object, k: int, mask: object = None) -> Neighbours:
        return search(self._metric, queries, self._contents.database, k, mask, scores=True)

    def _extended(self, contents: _Contents, rows: Any) -> _Contents:
        total, examples = contents.size + rows.shape[0], contents.examples if contents.size else ()
        if not any(format_of(example) is format_of(rows) for example in examples):
            examples += (rows,)
        kept = contents.chain if contents.size else None
        while kept and (both := joined(kept[0].rows, rows)) is not None:
            rows, kept = both, kept[1]
        backend, plan = backend_of(rows.device), plan_distances(self._metric, examples)
        fresh = [backend.new_segment(rows)]
        if not plan.may_multiply or total * plan.width < PREFILTERED_VALUES:
            return _Contents((fresh[0], kept), total, examples)

        origin, origin_rows = contents.origin, contents.origin_rows
        # The first rows may be unlike the rest. Rebuilding at each doubling costs linear time.
        if total >= 2 * origin_rows or plan.precision != contents.precision:
            fresh[:0] = [backend.new_segment(segment.rows) for segment in _in_order(kept)]
            kept, origin, origin_rows = None, None, total
        origin = backend.build_prefilter(plan, fresh, origin, PREFILTER_SHARE)
        for segment in fresh:
            kept = segment, kept
        return _Contents(kept, total, examples, origin, origin_rows, plan.precision)

    def __getstate__(self) -> dict[str, Any]:
        rows = [segment.rows for segment in _in_order(self._contents.chain)]
        return {"metric": self._metric, "rows": rows}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not {"metric", "rows"} <= set(state):
            raise ValueError("damaged pickle of an index: it lacks its metric or its rows")
        # The rows are copied, since out of band they are views of the caller's buffers.
        first, *others = state["rows"]
        FlatIndex.__init__(self, first, state["metric"])
        for rows in others:
            self.add(rows)
