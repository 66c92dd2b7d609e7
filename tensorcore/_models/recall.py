"""How well, and how fast, a matrix's nearest neighbours are found once it is in another format."""

import os
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

import tensorcore as tc
from tensorcore._io.file_errors import checked_path
from tensorcore._io.protocols import StoredTensor
from tensorcore._io.reading import open_inputs
from tensorcore._models import text
from tensorcore._models.chunks import read_values
from tensorcore._models.roles import ModelTensor
from tensorcore._models.targets import Blocks, Target

DEFAULT_QUERIES = 1000
RESCORED_TIMES_K = 4
# A search is repeated until this much time has gone, and its best time is kept.
_TIMED_SECONDS = 0.1
_MOST_REPEATS = 5


class Retrieval(NamedTuple):
    recall: float
    rescored_recall: float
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
    """The queries are a file's rows, or that many of the matrix's own, as a seeded sample.

    No sampled row counts as its own neighbour. `rescore` is the length of the longer list.
    """

    def __init__(
        self,
        matrix: ModelTensor,
        k: int,
        metric: tc.Metric,
        queries: int | str | os.PathLike[str],
        rescore: int | None,
    ) -> None:
        self.k, self.metric = k, metric
        self.metric_name = metric.name if metric.p is None else f"{metric.name}:{metric.p:g}"
        self._rows = _finite_rows(matrix)
        self.rows = self._rows.shape[0]
        self.query_path = checked_path(queries) if isinstance(queries, str | os.PathLike) else None
        self._spare = int(self.query_path is None)  # a column for the query's own row
        if k + self._spare > self.rows:
            finite = " finite" if self.rows < matrix.shape[0] else ""
            needs = "more rows than that, since a row is not its own neighbour"
            raise ValueError(
                f"--knn {k} needs {needs if self._spare else 'that many rows'}, "
                f"but there are only {self.rows:,}{finite}"
            )
        if rescore is not None and rescore < k:
            raise ValueError(f"--rescore {rescore} must be at least --knn {k}")
        self.rescore = min(rescore or RESCORED_TIMES_K * k, self.rows - self._spare)
        if isinstance(queries, str | os.PathLike):
            self._queries = _read_queries(checked_path(queries), matrix.shape[1])
            self._own = numpy.full(self._queries.shape[0], -1)
        else:
            count = min(queries, self.rows)
            self._own = numpy.random.default_rng(0).choice(self.rows, count, replace=False)
            self._queries = self._rows[self._own]
        self.queries = len(self._own)
        self._truth = self._pairs(*tc.knn(self._queries, self._rows, k + self._spare, metric))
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
            answer = index.search(self._queries, self.k + self._spare)
            times.append(perf_counter() - start)
        recall = numpy.isin(self._truth, self._pairs(*answer)).mean()
        # Rescoring from the original rows puts first every true neighbour that the list holds.
        longer = index.search(self._queries, self.rescore + self._spare)
        rescored = numpy.isin(self._truth, self._pairs(*longer)).mean()
        return Retrieval(float(recall), float(rescored), self.queries / min(times))

    def _pairs(self, distances: tc.Tensor, indices: tc.Tensor) -> NDArray[Any]:
        """A number for each pair of a query and one of the rows found, other than its own."""
        rows = indices.numpy()
        others = rows != self._own[:, None]
        if self._spare:
            others[others.all(axis=1), -1] = False
        # The order among undefined distances, such as the cosine of a zero row, means nothing.
        others &= ~numpy.isnan(distances.numpy())
        return numpy.extract(others, rows + self.rows * numpy.arange(self.queries)[:, None])


def _read_queries(path: Path, width: int) -> tc.Tensor:
    def is_fit(stored: StoredTensor) -> bool:
        is_real = stored.kind in ("float", "integer", "boolean")
        return is_real and stored.shape[-1:] == (width,) and len(stored.shape) <= 2

    tensors = [tensor for file in open_inputs(path)[0] for tensor in file.tensors]
    fit = [tensor for tensor in tensors if is_fit(tensor) and tensor.size]
    if len(fit) != 1:
        held = text.some_of([f"{tensor.name} {tensor.shape}" for tensor in fit or tensors])
        raise ValueError(
            f"--queries {path} must hold one matrix of queries, with {width} columns as the rows "
            f"have, but it holds {held or 'nothing'}"
        )
    queries = tc.asarray(read_values(fit[0])).reshape(-1, width)
    if not tc.all(tc.isfinite(queries)):
        raise ValueError(f"--queries {path} holds NaN or infinity")
    return queries


def _finite_rows(matrix: ModelTensor) -> Any:
    if not matrix.size:
        name = text.shortened(matrix.name, 60)
        raise ValueError(f"--knn has nothing to search: {name} has shape {matrix.shape}")
    rows = tc.asarray(read_values(matrix.stored, matrix.shape))
    finite = tc.isfinite(tc.min(rows, axis=1)) & tc.isfinite(tc.max(rows, axis=1))
    return rows if tc.all(finite) else rows[finite]
