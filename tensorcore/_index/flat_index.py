"""An index that searches every row, and keeps what makes doing so again fast."""

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorcore._backend.cpu.knn.distances import RowSet
from tensorcore._backend.cpu.knn.prefilter import Origin, summarise
from tensorcore._core.array import Array
from tensorcore._index.merging import joined
from tensorcore._ops.cast.convert import copied
from tensorcore._ops.knn.distances import Found, search
from tensorcore._ops.knn.metric import Metric, as_metric
from tensorcore._ops.knn.operands import (
    Plan,
    as_matrix,
    as_rows,
    check_width,
    format_of,
    row_set,
)
from tensorcore._ops.quantize.quantized import QuantizedTensor

EXTRA_SHARE = 0.3  # of the rows' bytes, for their summaries
SUMMARISED_VALUES = 1 << 15  # fewer are measured directly

# The last part, and the chain of those before it. An addition shares the chain that it extends.
_Chain = tuple[RowSet, "_Chain"] | None


def _in_order(chain: _Chain) -> tuple[RowSet, ...]:
    parts = []
    while chain:
        part, chain = chain
        parts.append(part)
    return tuple(reversed(parts))


class _Contents(NamedTuple):
    """Never changed, so that a search needs no lock."""

    chain: _Chain = None
    # With these two, an addition need not look at every part.
    size: int = 0
    examples: tuple[Any, ...] = ()  # the first rows that came in each format
    origin: Origin | None = None
    origin_rows: int = 0  # how many there were when it was chosen
    precision: str = "float32"  # of the summaries

    @property
    def parts(self) -> tuple[RowSet, ...]:
        return _in_order(self.chain)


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
        given = as_rows(rows, "the new rows", self._contents.examples[0].device)
        more = as_matrix(given[None] if given.ndim == 1 else given, "the new rows")
        check_width(more, "the new rows", self.width, "the index")
        if more.shape[0]:
            more = owned(more) if copy else more
            with self._adding.setdefault(os.getpid(), threading.Lock()):
                self._contents = self._extended(self._contents, more)

    def search(self, queries: object, k: int, mask: object = None) -> tuple[Any, Any]:
        """The distances and the indices of each query's `k` nearest rows, as `knn` gives them."""
        return self._ranked(queries, k, mask, with_keys=False)[:2]

    def _ranked(
        self, queries: object, k: int, mask: object = None, with_keys: bool = True
    ) -> Found:
        contents = self._contents
        parts = contents.parts

        def prepare(plan: Plan, count: int) -> tuple[Origin | None, tuple[RowSet, ...]]:
            if plan.precision == contents.precision:
                return contents.origin, parts
            # The summaries describe rows that were rounded another way.
            return contents.origin, tuple(row_set(part.rows) for part in parts)

        return search(self._metric, queries, parts, k, mask, prepare, with_keys)

    def _extended(self, contents: _Contents, rows: Any) -> _Contents:
        total, examples = contents.size + rows.shape[0], contents.examples if contents.size else ()
        if not any(format_of(example) is format_of(rows) for example in examples):
            examples += (rows,)
        kept = contents.chain if contents.size else None
        while kept and (both := joined(kept[0].rows, rows)) is not None:
            rows, kept = both, kept[1]
        fresh = [row_set(rows)]
        plan = Plan(self._metric, examples)
        if plan.on_gpu or not plan.may_multiply or total * plan.width < SUMMARISED_VALUES:
            return _Contents((fresh[0], kept), total, examples)

        origin, origin_rows = contents.origin, contents.origin_rows
        # The first rows may be unlike the rest. Starting over at each doubling costs linear time.
        if origin is None or total >= 2 * origin_rows or plan.precision != contents.precision:
            kept, fresh = None, [row_set(part.rows) for part in _in_order(kept)] + fresh
            origin, origin_rows = plan.find_origin(fresh), total
        for part in fresh:
            summarise(plan.ruler, origin, part, EXTRA_SHARE * part.rows.nbytes / len(part))
            kept = part, kept
        return _Contents(kept, total, examples, origin, origin_rows, plan.precision)

    def __getstate__(self) -> dict[str, Any]:
        return {"metric": self._metric, "rows": [part.rows for part in self._contents.parts]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not {"metric", "rows"} <= set(state):
            raise ValueError("damaged pickle of an index: it lacks its metric or its rows")
        # The rows are copied, since out of band they are views of the caller's buffers.
        first, *others = state["rows"]
        FlatIndex.__init__(self, first, state["metric"])
        for rows in others:
            self.add(rows)


def owned(rows: Any, copy: Callable[[Any], Array] = copied) -> Any:
    """Rows that share no memory with these. `copy` is given each tensor that they consist of."""
    if isinstance(rows, Array):
        return copy(rows)
    parts = (rows.codes, rows.scales, rows.zero_points, rows.tensor_scale)
    codes, scales, zeros, factor = (None if part is None else copy(part) for part in parts)
    return QuantizedTensor(codes, scales, rows.scheme, rows.axis, zeros, factor)
