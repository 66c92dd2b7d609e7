"""An exact index: rows with ids, in segments, with a prefilter that makes searching them fast."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy

from tensorcore._backend.plans.knn import Database, Neighbours
from tensorcore._core.array import Array
from tensorcore._core.device import Device, device as as_device
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import holds
from tensorcore._index.contents import Contents
from tensorcore._index.ids import MOST_ID, Ids, Integers, checked_ids, distinct
from tensorcore._index.segments import IndexSegment
from tensorcore._index.storage import Storage, as_storage, owned, stored, taken
from tensorcore._ops.cast.convert import converted
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.importing import get_tensor_class
from tensorcore._ops.knn import radius as radius_search
from tensorcore._ops.knn.functions import checked_k, first_of, search, shortage
from tensorcore._ops.knn.metric import Metric, as_metric
from tensorcore._ops.knn.operands import (
    FLOAT32,
    FLOAT64,
    as_batch,
    as_matrix,
    check_width,
    format_of,
)
from tensorcore._ops.knn.selection import checked_mask, on_device
from tensorcore._quant.schemes import Scheme

if TYPE_CHECKING:
    from tensorcore import Tensor
    from tensorcore._index.saved import Saved

_NO_IDS = numpy.zeros(0, numpy.int64)


class FlatIndex:
    """Exact nearest neighbours among rows of any format, which can be edited and saved.

    Each row has an int64 id: one of `ids`, or by default the next from 0 up. `storage` is a format
    or a scheme that every row is converted to; by default each keeps its own.

    The index keeps its own copy of `rows`, and a prefilter of at most 30% of their size.
    `copy=False` shares them, and they must then stay unchanged. Any number of threads may search
    and edit at once: each call sees one state, and an edit that fails changes nothing.
    """

    def __init__(
        self,
        rows: object,
        metric: Metric | str = "l2",
        *,
        ids: object = None,
        storage: DType | Scheme | str | None = None,
        copy: bool = True,
    ) -> None:
        metric = as_metric(metric)
        if isinstance(rows, int):
            raise ValueError(f"rows must be a matrix; an empty one is tc.zeros((0, {rows}))")
        first = as_matrix(rows, "rows")
        self._start(Contents(metric, first.shape[1], first.device), as_storage(storage))
        self._add(first, ids, copy)

    def _start(
        self, state: Contents, storage: Storage, verify: Callable[[], None] | None = None
    ) -> None:
        self._state, self._storage, self._verify = state, storage, verify
        # One for each process, since a fork may copy a lock that another thread holds.
        self._locks: dict[int, threading.Lock] = {}

    @property
    def _contents(self) -> Contents:
        """The state, for any use of its rows or ids. The first checks the file that they are in."""
        if verify := self._verify:
            verify()
            self._verify = None
        return self._state

    def _editing(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    @property
    def metric(self) -> Metric:
        """What the index measures."""
        return self._state.metric

    @property
    def width(self) -> int:
        """The number of columns in a row."""
        return self._state.width

    @property
    def storage(self) -> DType | Scheme | None:
        """The format or scheme that new rows are converted to, or None."""
        return self._storage

    @property
    def ids(self) -> Tensor:
        """A new tensor of every id, in the order of arrival. A replaced row arrives again."""
        contents = self._contents
        ids = numpy.concatenate([_NO_IDS, *(each.live_ids() for each in contents.segments)])
        result: Tensor = on_device(ids, contents.device)
        return result

    def __len__(self) -> int:
        return self._state.size

    def __contains__(self, id: object) -> bool:
        value: Any = id
        if getattr(value, "shape", None) == ():
            value = value.tolist()
        if not isinstance(value, Integral) or not -MOST_ID - 1 <= int(value) <= MOST_ID:
            return False
        wanted = numpy.array([value], numpy.int64)
        return any(len(places) for _, places, _ in self._contents.find(wanted))

    def __repr__(self) -> str:
        storage = self._storage
        kept = "" if storage is None else f", storage={storage.name or storage!r}"
        return f"FlatIndex(rows={len(self)}, width={self.width}, metric={self.metric}{kept})"

    def add(self, rows: object, *, ids: object = None, copy: bool = True) -> Tensor:
        """Adds rows, or one vector, of this width and any format. Returns a vector of their ids.

        A row whose id is in the index replaces the old one. Without `ids`, rows count on from the
        highest id that the index has ever had. They are copied, unless `copy=False`.
        """
        more, _ = as_batch(rows, "the new rows", self._state.device)
        check_width(more, "the new rows", self.width, "the index")
        added = self._add(more, ids, copy)
        result: Tensor = on_device(numpy.array(added.values() if added else _NO_IDS), more.device)
        return result

    def _add(self, given: Any, ids: object, copy: bool) -> Ids | None:
        count, labels = given.shape[0], None
        if ids is not None:
            values = checked_ids(ids, "ids").reshape(-1)
            if len(values) != count:
                raise ValueError(f"there are {count} rows, but {len(values)} ids")
            labels = Ids.of(values) if count else None
        rows = stored(given, self._storage)
        if not count:
            return None
        rows = owned(rows) if copy and rows is given else rows
        replaced = labels.ascending() if labels else _NO_IDS
        with self._editing():
            contents = self._contents
            labels = labels or Ids.counting(contents.next_id, count)
            self._state = contents.edited(replaced, IndexSegment(rows, labels, rows is given))
        return labels

    def remove(self, ids: object, *, missing_ok: bool = False) -> int:
        """Removes the rows of one id or of many, and returns how many that was.

        An id that is not in the index raises KeyError, unless `missing_ok`.
        """
        wanted = distinct(checked_ids(ids, "ids"))
        with self._editing():
            before = self._contents
            after = before.edited(wanted)
            if before.size - after.size < len(wanted) and not missing_ok:
                _check_found(wanted, [places for _, places, _ in before.find(wanted)])
            self._state = after
        return before.size - after.size

    def get(self, ids: object) -> Tensor:
        """The stored row in place of each id, as a last axis. A missing id raises KeyError.

        They have the index's format if it has just one, and is not quantized. Otherwise they are
        float32, or float64 if float32 cannot hold every value of some format.
        """
        contents, given = self._contents, checked_ids(ids, "ids", any_shape=True)
        wanted = distinct(given)
        found = list(contents.find(wanted))
        _check_found(wanted, [places for _, places, _ in found])
        format = _common_format([segment.rows for segment, _, _ in found], self._storage)
        shape = (len(wanted), contents.width)
        rows = allocate_shaped(get_tensor_class(), format, shape, contents.device)
        for segment, places, positions in found:
            if len(places):
                part = taken(segment.rows, positions)
                is_plain = isinstance(part, Array)
                rows[places] = converted(part, format) if is_plain else part.dequantize(format)
        result: Tensor = rows[wanted.searchsorted(given)]
        return result

    def search(
        self,
        queries: object,
        k: int,
        mask: object = None,
        *,
        among: object = None,
        partial: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The distances and the ids of each query's `k` nearest rows. Ties go to the lower id.

        Only rows whose id is in `among`, and whose entry of `self.ids` is true in `mask`, qualify.
        If fewer than `k` do, that is an error, or with `partial` the results have fewer columns.
        """
        return self._ranked(queries, k, mask, among, partial, scores=False)[:2]

    def _ranked(
        self,
        queries: object,
        k: int,
        mask: object = None,
        among: object = None,
        partial: bool = False,
        scores: bool = True,
    ) -> Neighbours:
        batch, is_vector, database = self._request(queries, mask, among)
        if not database.sources and not partial:
            raise ValueError("there are no rows to search: the index is empty")
        k = checked_k(k, database.size, shortage(mask, among), partial)
        found = search(self.metric, batch, database, k, scores)
        return first_of(found) if is_vector else found

    def range_search(
        self,
        queries: object,
        radius: float,
        mask: object = None,
        *,
        among: object = None,
        limit: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The offsets, distances and ids of the rows at or within `radius` of each query.

        Query i has the entries from `offsets[i]` up to `offsets[i + 1]`, in the order of `search`.
        For inner_product, they are the products of at least `radius`. More than `limit` entries in
        all raise MemoryError before they are stored; by default, more than half of memory holds.
        """
        offsets, found = self._matched(queries, radius, mask, among, limit, scores=False)
        return offsets, found.distances, found.indices

    def _matched(
        self, queries: object, radius: float, mask: object, among: object, limit: Any, scores: bool
    ) -> radius_search.Matches:
        distance, most = radius_search.checked_radius(radius), radius_search.checked_limit(limit)
        batch, _, database = self._request(queries, mask, among)
        return radius_search.range_search(self.metric, batch, database, distance, most, scores)

    def _request(self, queries: object, mask: object, among: object) -> tuple[Any, bool, Database]:
        contents = self._contents
        batch, is_vector = as_batch(queries, "queries", contents.device)
        check_width(batch, "queries", contents.width, "rows")
        flags = None if mask is None else checked_mask(mask, contents.size, contents.device)
        wanted = None if among is None else distinct(checked_ids(among, "among"))
        return batch, is_vector, contents.database(flags, wanted, batch.shape[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which replaces any old one all at once. It may be the index's own."""
        from tensorcore._index import saved

        saved.save(path, self._contents, self._storage)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: Device | str = "cpu", verify: bool = True
    ) -> Self:
        """Opens a saved index. On the CPU the file is mapped, and edits leave it unchanged.

        A damaged header raises ValueError here. Damaged data does so at the first use of the rows
        or ids, which reads them all for their checksum, unless `verify=False`.
        """
        from tensorcore._index import saved
        from tensorcore._io.file_errors import checked_path

        return cls._of(saved.load(checked_path(path), as_device(device), verify))

    @classmethod
    def _of(cls, saved: Saved) -> Self:
        index = cls.__new__(cls)
        index._start(saved.contents, saved.storage, saved.verify)
        return index

    def __getstate__(self) -> dict[str, Any]:
        contents = self._contents
        segments = [segment.compacted() for segment in contents.segments]
        empty = allocate_shaped(get_tensor_class(), FLOAT32, (0, contents.width), contents.device)
        return {
            "metric": contents.metric,
            "rows": [segment.rows for segment in segments] or [empty],
            # A segment's first id, if its ids count up.
            "ids": [s.ids.lowest if s.ids.listed is None else s.ids.listed for s in segments]
            or [0],
            "next_id": contents.next_id,
            "storage": self._storage,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not {"metric", "rows"} <= set(state):
            raise ValueError("damaged pickle of an index: it lacks its metric or its rows")
        # The rows are copied, since out of band they are views of the caller's buffers.
        first, *_ = parts = [as_matrix(rows, "rows") for rows in state["rows"]]
        self._start(Contents(as_metric(state["metric"]), first.shape[1], first.device), None)
        for rows, ids in zip(parts, state.get("ids", [None] * len(parts)), strict=True):
            self.add(rows, ids=range(ids, ids + rows.shape[0]) if isinstance(ids, int) else ids)
        next_id = max(self._state.next_id, int(state.get("next_id", 0)))
        self._start(self._state._replace(next_id=next_id), as_storage(state.get("storage")))


def _check_found(wanted: Integers, places: list[Integers]) -> None:
    missing = numpy.delete(wanted, numpy.concatenate([_NO_IDS, *places]))
    if len(missing):
        others = f", nor are {len(missing) - 1:,} more of these" * (len(missing) > 1)
        raise KeyError(f"the id {missing[0]} is not in the index{others}")


def _common_format(matrices: list[Any], storage: Storage) -> DType:
    formats = set(map(format_of, matrices)) or {storage if isinstance(storage, DType) else None}
    if len(formats) == 1 and (only := next(iter(formats))):
        return only
    return FLOAT32 if all(holds(FLOAT32, format) for format in formats if format) else FLOAT64
