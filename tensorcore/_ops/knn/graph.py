"""Each row's nearest other rows."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from tensorcore._backend.base import backend_of
from tensorcore._backend.plans.knn import Database, Source
from tensorcore._core.array import Array
from tensorcore._core.views import reinterpreted, subview
from tensorcore._dtypes import registry
from tensorcore._ops.delegate import delegate
from tensorcore._ops.exchange.importing import assign
from tensorcore._ops.knn.functions import checked_k, new_neighbours, search
from tensorcore._ops.knn.metric import Metric, as_metric
from tensorcore._ops.knn.operands import as_matrix, plan_distances, result_class, row_slice

if TYPE_CHECKING:
    from tensorcore import Tensor

PREFILTER_BYTES = 1 << 25
BATCH_NEIGHBOURS = 1 << 18
BATCH_BYTES = 1 << 22  # of quantized rows, which are copied


def knn_graph(rows: object, k: int, metric: Metric | str = "l2") -> tuple[Tensor, Tensor]:
    """The distances and the indices of each row's `k` nearest other rows, in the order of `knn`.

    No row is its own neighbour, though a duplicate of it may be.
    """
    matrix, metric = as_matrix(rows, "rows"), as_metric(metric)
    count = matrix.shape[0]
    k = checked_k(k, max(count - 1, 0), "each row has only {} other rows")
    plan, backend = plan_distances(metric, [matrix]), backend_of(matrix.device)
    segment = backend.new_segment(matrix)
    database = Database((Source(segment, count),))
    if plan.may_prefilter(k + 1, count):
        origin = backend.build_prefilter(plan, [segment], None, PREFILTER_BYTES / matrix.nbytes)
        database = database._replace(origin=origin, precision=plan.precision)

    distances, indices, _ = new_neighbours(result_class(matrix), plan, (count, k), False)
    # Distances are moved as bits, since a GPU's array library may flush subnormals.
    bits, step = registry.dtype(f"int{plan.result.bits}"), max(BATCH_NEIGHBOURS // k, 1)
    is_plain = isinstance(matrix, Array)
    step = step if is_plain else max(min(step, BATCH_BYTES * count // matrix.nbytes), 1)
    for start in range(0, count, step):
        own = slice(start, min(start + step, count))
        found = search(metric, row_slice(matrix, start, own.stop), database, k + 1)
        drop = partial(_without_own, start)
        kept = delegate(drop, reinterpreted(found.distances, bits), found.indices)
        for result, part in zip((reinterpreted(distances, bits), indices), kept, strict=True):
            assign(subview(result, own), part)
    return distances, indices


def _without_own(start: int, library: Any, distances: Any, indices: Any) -> tuple[Any, Any]:
    """Drops each row's own column, or its last if others were all nearer."""
    is_own = indices[:, :-1] == library.arange(start, start + len(indices))[:, None]
    is_after = library.cumsum(is_own, axis=1) > 0
    return (
        library.where(is_after, distances[:, 1:], distances[:, :-1]),
        library.where(is_after, indices[:, 1:], indices[:, :-1]),
    )
