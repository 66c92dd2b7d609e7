"""Top-k buffers: each query's nearest rows so far. top_k.h defines a rank."""

from types import ModuleType
from typing import Any

from tensorcore._backend.cuda.delegate import arrays as delegation
from tensorcore._backend.cuda.knn.distances import DistanceComputer
from tensorcore._backend.cuda.runtime.launch import WARP
from tensorcore._backend.cuda.runtime.records import Kernel
from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_buffer
from tensorcore._core.views import reinterpreted
from tensorcore._dtypes.registry import dtype

UINT64 = dtype("uint64")
MOST_INSERTED_K = 256  # an insertion moves half a buffer, so a larger k is sorted instead
_ALL_ONES = view_of_buffer(Array, b"\xff" * 8, UINT64, (), 0)


def _unranked(computer: DistanceComputer, *shape: int) -> Array:
    array = computer.allocate(UINT64, *shape)
    computer.copy(array, _ALL_ONES, UINT64)
    return array


class TopKBuffers:
    """Each query has `splits` buffers, so that few queries can still keep many warps busy."""

    def __init__(self, computer: DistanceComputer, queries: int, splits: int, k: int) -> None:
        self.computer, self.queries, self.splits, self.k = computer, queries, splits, k
        self.ranks = _unranked(computer, queries, splits * k)
        self.indices = _unranked(computer, queries, splits * k)
        self.threads = queries * splits * WARP

    def offer(self, table: Array, first_id: int, ids: Array | None) -> None:
        """`ids` has an entry for each column, or for each entry of the table."""
        own = (self.ranks, self.indices, self.k, self.queries, self.splits)
        id_stride = table.shape[1] if ids is not None and ids.ndim == 2 else 0
        offered = (table, ids, id_stride, table.shape[1], first_id)
        self.computer.run(Kernel("update_top_k"), self.threads, *own, *offered)

    def nearest(self) -> tuple[Array, Array]:
        if self.splits == 1:
            return self.ranks, self.indices
        merged = TopKBuffers(self.computer, self.queries, 1, self.k)
        merged.offer(self.ranks, 0, self.indices)
        return merged.nearest()


class SortedTopK:
    """For any `k`. If tables come in the order of their ids, one stable sort breaks ties."""

    def __init__(self, computer: DistanceComputer, queries: int, k: int, ids_ascend: bool) -> None:
        self.k, self.ids_ascend = k, ids_ascend
        self.ranks = _unranked(computer, queries, k)
        self.indices = reinterpreted(_unranked(computer, queries, k), dtype("int64"))

    def offer(self, table: Array, first_id: int, ids: Array | None) -> None:
        def merge(library: ModuleType, ranks: Any, indices: Any, more: Any, *given: Any) -> Any:
            added = given[0] if given else library.arange(more.shape[1], dtype="int64")
            added = library.broadcast_to(added + first_id, more.shape)
            parts = [
                library.concatenate(pair, axis=1) for pair in ([ranks, more], [indices, added])
            ]
            for key, kept in [(1, None), (0, self.k)][self.ids_ascend :]:
                order = library.argsort(parts[key], axis=1, kind="stable")[:, :kept]
                parts = [library.take_along_axis(part, order, axis=1) for part in parts]
            return tuple(map(library.ascontiguousarray, parts))

        arrays = (self.ranks, self.indices, table, *(() if ids is None else (ids,)))
        self.ranks, self.indices = delegation.call(merge, arrays, False)

    def nearest(self) -> tuple[Array, Array]:
        return self.ranks, self.indices
