"""Top-k buffers: each query's nearest rows so far. top_k.h defines a rank."""

from types import ModuleType
from typing import Any, Self

from tensorcore._backend.cuda.delegate import arrays as delegation
from tensorcore._backend.cuda.knn.distances import DistanceComputer, RowBlock, Span
from tensorcore._backend.cuda.runtime.launch import WARP
from tensorcore._backend.cuda.runtime.records import Kernel
from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_buffer
from tensorcore._core.views import reinterpreted, subview
from tensorcore._dtypes.registry import dtype

UINT64 = dtype("uint64")
MOST_INSERTED_K = 256  # an insertion moves half a buffer, so a larger k is sorted instead
_ALL_ONES = view_of_buffer(Array, b"\xff" * 8, UINT64, (), 0)


def unrank(computer: DistanceComputer, array: Array) -> Array:
    computer.copy(array, _ALL_ONES, UINT64)
    return array


class TopKBuffers:
    """Each query has `splits` buffers, so that few queries can still keep many warps busy.

    They are in an array of the shape (2, queries, splits * k), with the ranks and then the ids.
    """

    def __init__(self, computer: DistanceComputer, array: Array, k: int) -> None:
        self.computer, self.k = computer, k
        self.ranks, self.indices = subview(array, 0), subview(array, 1)
        self.queries, self.splits = array.shape[1], array.shape[2] // k
        self.threads = self.queries * self.splits * WARP

    @classmethod
    def empty(cls, computer: DistanceComputer, queries: int, splits: int, k: int) -> Self:
        array = computer.allocate(UINT64, 2, queries, splits * k)
        return cls(computer, unrank(computer, array), k)

    def offer(self, table: Array, rows: RowBlock) -> None:
        self._update(table, rows.listed, rows.span, rows.ids, 0, rows.first_id)

    def merge(self, other: "TopKBuffers") -> None:
        columns = other.splits * other.k
        self._update(other.ranks, None, Span.whole(columns), other.indices, columns, 0)

    def _update(self, *offered: object) -> None:
        own = (self.ranks, self.indices, self.k, self.queries, self.splits)
        self.computer.run(Kernel("update_top_k"), self.threads, *own, *offered)


class SortedTopK:
    """For any `k`. If tables come in the order of their ids, one stable sort breaks ties."""

    def __init__(self, computer: DistanceComputer, queries: int, k: int, ids_ascend: bool) -> None:
        self.k, self.ids_ascend = k, ids_ascend
        empty = TopKBuffers.empty(computer, queries, 1, k)
        self.ranks, self.indices = empty.ranks, reinterpreted(empty.indices, dtype("int64"))

    def offer(self, table: Array, rows: RowBlock) -> None:
        _, first, length = rows.span

        def merge(library: ModuleType, ranks: Any, indices: Any, more: Any, *given: Any) -> Any:
            added = library.arange(first, first + length, dtype="int64")
            for lookup in given:  # the listed positions, and then the ids
                added = lookup[added]
            added = library.broadcast_to(added + rows.first_id, more.shape)
            parts = [
                library.concatenate(pair, axis=1) for pair in ([ranks, more], [indices, added])
            ]
            for key, kept in [(1, None), (0, self.k)][self.ids_ascend :]:
                order = library.argsort(parts[key], axis=1, kind="stable")[:, :kept]
                parts = [library.take_along_axis(part, order, axis=1) for part in parts]
            return tuple(map(library.ascontiguousarray, parts))

        lookups = [array for array in (rows.listed, rows.ids) if array is not None]
        arrays = (self.ranks, self.indices, table, *lookups)
        self.ranks, self.indices = delegation.call(merge, arrays, False)
