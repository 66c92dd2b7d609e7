"""The pairs that a radius search has found."""

from types import ModuleType
from typing import Any

from tensorcore._backend.cuda.delegate import arrays as delegation
from tensorcore._backend.cuda.elementwise.maps import run_map
from tensorcore._backend.cuda.knn.distances import DistanceComputer, RowBlock
from tensorcore._backend.cuda.knn.prefilter import Prefilter
from tensorcore._backend.cuda.knn.top_k import UINT64
from tensorcore._backend.plans.knn import Neighbours, Radius
from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_buffer
from tensorcore._core.views import subview

_ZERO = view_of_buffer(Array, bytes(8), UINT64, (), 0)


class Matches:
    def __init__(
        self, computer: DistanceComputer, radius: Radius, counts: Array, out: Neighbours
    ) -> None:
        self.computer, self.radius, self.counts, self.out = computer, radius, counts, out
        self.room = out.indices.shape[0]
        self.ranks = computer.allocate(UINT64, self.room)
        self.ids = computer.allocate(counts.dtype, self.room)
        self.queries = computer.allocate(counts.dtype, self.room)
        self.total = computer.allocate(UINT64, 1)
        run_map(self.total, UINT64, [(_ZERO, UINT64)])

    def collect(self, queries: RowBlock, rows: RowBlock, prefilter: Prefilter | None) -> None:
        computer, ranks, products, lengths = self.computer, None, None, None
        own: tuple[Array | None, ...] = (None, None)
        if prefilter is None:
            table = ranks = computer.allocate(UINT64, queries.length, rows.length)
            computer.pairs(ranks, queries, rows)
        else:
            table, lengths = prefilter.products(rows)
            products, own = table, (prefilter.own.lengths, prefilter.own.offsets)
        kernel = computer.kernel(
            "collect_matches",
            QUERIES=queries.stored,
            ROWS=rows.stored,
            PREFILTERED=prefilter is not None,
            DISTANCE_BITS=self.out.distances.dtype.bits,
        )
        computer.run(
            kernel,
            queries.length * rows.length,
            *(self.ranks, self.ids, self.queries, self.room, self.total, self.counts),
            *(ranks, products, table.shape[1]),
            *(queries.values, queries.terms, *own, queries.start),
            *(*rows.arguments, rows.terms, lengths, rows.mask, rows.ids, rows.first_id),
            *(self.radius.distance, self.radius.outer, computer.settings),
        )

    def count(self) -> int:
        """Waits for the GPU."""
        found: list[int] = []

        def read(_: ModuleType, total: Any) -> Any:
            found.append(int(total[0]))
            return total

        delegation.call(read, (self.total,), False)
        return found[0]

    def write(self) -> None:
        """Fills the results, if the matches fit them."""
        count = self.count()
        if not 0 < count <= self.room:
            return

        def in_order(library: ModuleType, ranks: Any, ids: Any, queries: Any) -> tuple[Any, Any]:
            order = library.argsort(ids, kind="stable")
            for keys in (ranks, queries):
                order = order[library.argsort(keys[order], kind="stable")]
            return ranks[order], ids[order]

        found = [subview(array, slice(count)) for array in (self.ranks, self.ids, self.queries)]
        ranks, ids = delegation.call(in_order, found, False)
        self.computer.report(ranks, ids, self.out, slice(count))
