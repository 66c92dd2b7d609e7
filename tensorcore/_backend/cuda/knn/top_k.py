"""Top-k buffers: each query's nearest rows so far. top_k.h defines a rank."""

from types import ModuleType
from typing import Any

from tensorcore._backend.cuda.delegate import arrays as delegation
from tensorcore._backend.cuda.elementwise.maps import run_map
from tensorcore._backend.cuda.runtime.launch import THREADS, WARP, blocks_for, launch
from tensorcore._backend.cuda.runtime.memory import new_array
from tensorcore._backend.cuda.runtime.records import Kernel
from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_buffer
from tensorcore._core.device import Device
from tensorcore._dtypes.registry import dtype

UINT64 = dtype("uint64")
MOST_INSERTED_K = 256  # an insertion moves half a buffer, so a larger k is sorted instead
_ALL_ONES = view_of_buffer(Array, b"\xff" * 8, UINT64, (), 0)


def _unranked(device: Device, *shape: int) -> Array:
    array = new_array(Array, UINT64, shape, device)
    run_map(array, UINT64, [(_ALL_ONES, UINT64)])
    return array


class TopKBuffers:
    """Each query has `splits` buffers, so that few queries can still keep many warps busy."""

    def __init__(self, device: Device, queries: int, splits: int, k: int) -> None:
        self.device, self.queries, self.splits, self.k = device, queries, splits, k
        self.ranks = _unranked(device, queries, splits * k)
        self.indices = _unranked(device, queries, splits * k)
        self.blocks = blocks_for(queries * splits * WARP, THREADS)

    def offer(self, table: Array, first_index: int, given_indices: Array | None = None) -> None:
        own = (self.ranks, self.indices, self.k, self.queries, self.splits)
        offered = (table, given_indices, table.shape[1], first_index)
        launch(Kernel("update_top_k"), self.device, self.blocks, THREADS, *own, *offered)

    def nearest(self) -> tuple[Array, Array]:
        if self.splits == 1:
            return self.ranks, self.indices
        merged = TopKBuffers(self.device, self.queries, 1, self.k)
        merged.offer(self.ranks, 0, self.indices)
        return merged.nearest()


class SortedTopK:
    """For any `k`. Tables must come in the order of their rows, as a stable sort breaks ties."""

    def __init__(self, device: Device, queries: int, k: int) -> None:
        self.k = k
        self.ranks, self.indices = _unranked(device, queries, k), _unranked(device, queries, k)

    def offer(self, table: Array, first_index: int) -> None:
        def merge(library: ModuleType, ranks: Any, indices: Any, more: Any) -> tuple[Any, Any]:
            added = library.arange(first_index, first_index + more.shape[1], dtype="uint64")
            ranks = library.concatenate([ranks, more], axis=1)
            indices = library.concatenate(
                [indices, library.broadcast_to(added, more.shape)], axis=1
            )
            order = library.argsort(ranks, axis=1, kind="stable")[:, : self.k]
            return tuple(
                library.ascontiguousarray(library.take_along_axis(part, order, axis=1))
                for part in (ranks, indices)
            )

        self.ranks, self.indices = delegation.call(merge, (self.ranks, self.indices, table), False)

    def nearest(self) -> tuple[Array, Array]:
        return self.ranks, self.indices
