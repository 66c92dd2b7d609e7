"""How well, and how fast, a matrix's nearest neighbours are found once it is in another format."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

import tensorcore as tc
from tensorcore._models import text
from tensorcore._models.chunks import read_values
from tensorcore._models.roles import ModelTensor
from tensorcore._models.targets import Blocks, Target

DEFAULT_QUERIES = 1000
# A search is repeated until this much time has gone, and its best time is kept.
_TIMED_SECONDS = 0.1
_MOST_REPEATS = 5


class Retrieval(NamedTuple):
    recall: float
    queries_per_second: float


def parse_metric(spelling: str) -> tc.Metric:
    """A metric's name, with its power after a colon, as in lp:3."""
    name, colon, power = spelling.strip().lower().replace("-", "_").partition(":")
    if name != "lp" and not colon:
        return tc.Metric(name)
    try:
        p = float(power)
    except ValueError:
        raise ValueError(f"--metric {spelling[:80]}: lp takes a number, as in lp:3") from None
    return tc.Metric(name, p=p)


def the_matrix(floats: Sequence[ModelTensor]) -> ModelTensor:
    matrices = sorted((s for s in floats if len(s.shape) == 2), key=lambda matrix: -matrix.size)
    if not matrices:
        name, shape = text.shortened(floats[0].name, 60), floats[0].shape
        raise ValueError(f"--knn needs a matrix, a row for each item, but {name} has shape {shape}")
    if len(floats) > 1:
        names = text.some_of([matrix.name for matrix in matrices])
        raise ValueError(f"--knn needs one matrix; choose it with --tensor. Largest first: {names}")
    return matrices[0]


class NeighbourTest:
    """A seeded sample of the rows, as stored, are the queries. None counts as its own neighbour."""

    def __init__(self, matrix: ModelTensor, k: int, metric: tc.Metric, queries: int) -> None:
        self.k, self.metric = k, metric
        self.metric_name = metric.name if metric.p is None else f"{metric.name}:{metric.p:g}"
        self._rows = _finite_rows(matrix)
        self.rows = self._rows.shape[0]
        if k >= self.rows:
            finite = " finite" if self.rows < matrix.shape[0] else ""
            raise ValueError(
                f"--knn {k} needs more rows than that, since a row is not its own neighbour, "
                f"but there are only {self.rows:,}{finite}"
            )
        self.queries = min(queries, self.rows)
        self._own = numpy.random.default_rng(0).choice(self.rows, self.queries, replace=False)
        self._queries = self._rows[self._own]
        self._truth = self._pairs(*tc.knn(self._queries, self._rows, k + 1, metric))
        if not self._truth.size:
            raise ValueError(f"every {metric.name} distance from the queries to other rows is NaN")

    def measure(self, target: Target) -> Retrieval:
        if isinstance(target, Blocks):
            rows: object = target.encode(self._rows)
        else:
            rows = target.encode(self._rows, tc.random.default_rng(0))
        index = tc.FlatIndex(rows, self.metric, copy=False)
        times: list[float] = []
        while sum(times) < _TIMED_SECONDS and len(times) < _MOST_REPEATS:
            start = perf_counter()
            answer = index.search(self._queries, self.k + 1)
            times.append(perf_counter() - start)
        recall = numpy.isin(self._truth, self._pairs(*answer)).mean()
        return Retrieval(float(recall), self.queries / min(times))

    def _pairs(self, distances: tc.Tensor, indices: tc.Tensor) -> NDArray[Any]:
        """A number for each pair of a query and one of the k nearest rows other than its own."""
        rows = indices.numpy()
        others = rows != self._own[:, None]
        others[others.all(axis=1), -1] = False
        # The order among undefined distances, such as the cosine of a zero row, means nothing.
        others &= ~numpy.isnan(distances.numpy())
        return numpy.extract(others, rows + self.rows * numpy.arange(self.queries)[:, None])


def _finite_rows(matrix: ModelTensor) -> Any:
    if not matrix.size:
        name = text.shortened(matrix.name, 60)
        raise ValueError(f"--knn has nothing to search: {name} has shape {matrix.shape}")
    rows = tc.asarray(read_values(matrix.stored, matrix.shape))
    finite = tc.isfinite(tc.min(rows, axis=1)) & tc.isfinite(tc.max(rows, axis=1))
    return rows if tc.all(finite) else rows[finite]
