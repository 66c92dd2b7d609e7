"""Each query's nearest rows so far, as ranks and indices. kernels/nearest.h describes a rank."""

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
LONGEST_LIST = 256  # an insertion moves half a list, so longer ones are sorted instead
_ALL_ONES = view_of_buffer(Array, b"\xff" * 8, UINT64, (), 0)


def _unranked(device: Device, *shape: int) -> Array:
    array = new_array(Array, UINT64, shape, device)
    run_map(array, UINT64, [(_ALL_ONES, UINT64)])
    return array


class Lists:
    """Few queries have several lists each, so that enough warps can work at once."""

    def __init__(self, device: Device, queries: int, parts: int, k: int) -> None:
        self.device, self.queries, self.parts, self.k = device, queries, parts, k
        self.ranks = _unranked(device, queries, parts * k)
        self.indices = _unranked(device, queries, parts * k)
        self.blocks = blocks_for(queries * parts * WARP, THREADS)

    def offer(self, table: Array, first_index: int, names: Array | None = None) -> None:
        own = (self.ranks, self.indices, self.k, self.queries, self.parts)
        offered = (table, names, table.shape[1], first_index)
        launch(Kernel("keep_nearest"), self.device, self.blocks, THREADS, *own, *offered)

    def nearest(self) -> tuple[Array, Array]:
        if self.parts == 1:
            return self.ranks, self.indices
        merged = Lists(self.device, self.queries, 1, self.k)
        merged.offer(self.ranks, 0, self.indices)
        return merged.nearest()


class SortedLists:
    """For any `k`. Tables must come in the order of their rows, as a stable sort breaks ties."""

    def __init__(self, device: Device, queries: int, k: int) -> None:
        self.k = k
        self.ranks, self.indices = _unranked(device, queries, k), _unranked(device, queries, k)

    def offer(self, table: Array, first_index: int) -> None:
        def merge(library: ModuleType, ranks: Any, indices: Any, more: Any) -> tuple[Any, Any]:
            names = library.arange(first_index, first_index + more.shape[1], dtype="uint64")
            ranks = library.concatenate([ranks, more], axis=1)
            indices = library.concatenate(
                [indices, library.broadcast_to(names, more.shape)], axis=1
            )
            order = library.argsort(ranks, axis=1, kind="stable")[:, : self.k]
            return tuple(
                library.ascontiguousarray(library.take_along_axis(part, order, axis=1))
                for part in (ranks, indices)
            )

        self.ranks, self.indices = delegation.call(merge, (self.ranks, self.indices, table), False)

    def nearest(self) -> tuple[Array, Array]:
        return self.ranks, self.indices
