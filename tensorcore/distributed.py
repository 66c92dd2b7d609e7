"""Exact nearest neighbours over files of rows that the workers of a Dask cluster keep.

Dask and the file readers are imported on first use, to keep `import tensorcore` quick.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, cycle
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from weakref import WeakSet

import numpy

from tensorcore._core.array import Array
from tensorcore._core.device import device
from tensorcore._core.policy.snapshot import current_policy
from tensorcore._index.ids import checked_ids, distinct
from tensorcore._ops.exchange.importing import as_array
from tensorcore._ops.knn.functions import checked_k, shortage
from tensorcore._ops.knn.metric import Metric, as_metric
from tensorcore._ops.knn.operands import FLOAT64, as_batch, check_width, row_slice
from tensorcore._ops.knn.radius import check_total, checked_limit, checked_radius
from tensorcore._ops.knn.selection import checked_mask
from tensorcore._tensor.tensor import Tensor

if TYPE_CHECKING:
    from distributed import Client

    from tensorcore._index.shard_tasks import Outline

__all__ = ["ShardedIndex"]

# The limit on one task's queries, and on its results, since queries pass through Dask's scheduler.
_BATCH_BYTES = 1 << 22
_NEIGHBOUR_BYTES = 24
_MERGED_AT_ONCE = 8
_POLL_SECONDS = 1.0  # between checks that a worker is still there

_CPU = device("cpu")
_Submit = Callable[..., Any]


class _Part(NamedTuple):
    """A shard that has rows."""

    future: Any
    outline: Outline
    first_id: int  # added to the ids that the shard gives
    first_row: int
    path: Any

    @property
    def arguments(self) -> tuple[Any, Outline, int]:
        return self.future, self.outline, self.first_id

    @property
    def id_range(self) -> tuple[int, int]:
        return self.outline.id_range or (self.first_row, self.first_row + self.outline.rows - 1)


class ShardedIndex:
    """A `FlatIndex` whose rows are in files, each opened and kept by a worker of a Dask cluster.

    It answers exactly as one index of them all would. Every worker must be able to read each file.
    One that `FlatIndex.save` wrote brings its ids, which no other file may have, and its metric.
    The rows of a .npy or a safetensors file are numbered through the files in the order given, and
    `tensor` names them in files that hold more. Their metric is by default l2.

    Workers keep a copy of their rows, or with `copy=False` map the files. A file whose rows have
    changed when it is next read raises ValueError. `close`, or the end of a `with` block, frees the
    workers' memory.
    """

    def __init__(
        self,
        dask_client: Client,
        shard_paths: Iterable[str | os.PathLike[str]],
        metric: Metric | str | None = None,
        *,
        tensor: str | None = None,
        copy: bool = True,
    ) -> None:
        from pathlib import Path

        self._client = _checked_client(dask_client)
        asked = None if metric is None else as_metric(metric)
        if isinstance(shard_paths, str | bytes | os.PathLike | set | frozenset):
            kind = type(shard_paths).__name__
            raise TypeError(f"shard_paths is a list of files in the rows' order, not a {kind}")
        paths = [Path(path).absolute() for path in shard_paths]
        if not paths:
            raise ValueError("there are no shards: shard_paths is empty")

        with _submitting(self._client) as submit:
            files = [(path, tensor, asked, copy) for path in paths]
            shards, outlines = zip(*_open_shards(self._client, submit, files), strict=True)
            self._width = _common_width(paths, outlines)
            self._metric = _common_metric(asked, paths, outlines)
            self._offsets = tuple(accumulate((outline.rows for outline in outlines), initial=0))
            parts = [
                _Part(shard, outline, 0 if outline.id_range else first, first, path)
                for shard, outline, first, path in zip(
                    shards, outlines, self._offsets, paths, strict=False
                )
                if outline.rows
            ]
            _check_distinct_ids(submit, parts)
        self._parts = parts

    @property
    def metric(self) -> Metric:
        """What the index measures."""
        return self._metric

    @property
    def width(self) -> int:
        """The number of columns in a row."""
        return self._width

    @property
    def offsets(self) -> tuple[int, ...]:
        """The number of each file's first row, and then the number of rows."""
        return self._offsets

    def __len__(self) -> int:
        return self._offsets[-1]

    def __repr__(self) -> str:
        sizes = f"shards={len(self._offsets) - 1}, rows={len(self)}, width={self._width}"
        return f"ShardedIndex({sizes}, metric={self._metric})"

    def search(
        self,
        queries: object,
        k: int,
        mask: object = None,
        *,
        among: object = None,
        partial: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The distances and the ids of each query's `k` nearest rows, as `FlatIndex` gives them.

        The workers search under the policy in force here. `mask` covers the rows of all the files.
        The shards are on the CPU, and so must tensors be.
        """
        asked, is_vector = self._queries(queries)
        flags, wanted = self._filters(mask, among)
        allowed = len(self) if flags is None else int(numpy.count_nonzero(flags))
        most = checked_k(k, allowed, shortage(mask), partial or among is not None) or 1
        with _submitting(self._client) as submit:
            parts = _filtered(submit, self._parts, flags, wanted)
            answers = _results([_search(submit, parts, b, most) for b in _batches(asked, most)])
        distances, indices, _ = map(_joined, zip(*answers, strict=True))
        checked_k(k, indices.shape[1], shortage(mask, among), partial)
        return (distances[0], indices[0]) if is_vector else (distances, indices)

    def range_search(
        self,
        queries: object,
        radius: float,
        mask: object = None,
        *,
        among: object = None,
        limit: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The offsets, distances and ids of the rows within `radius`, as `FlatIndex` gives them.

        The matches are counted on the workers, and none is fetched if they are over `limit`.
        """
        from tensorcore._index.shard_tasks import count_matches, match_shard, merge_matches

        distance, most = checked_radius(radius), checked_limit(limit)
        asked, filters, total, merged = self._queries(queries)[0], self._filters(mask, among), 0, []
        with _submitting(self._client) as submit:
            parts = _filtered(submit, self._parts, *filters)
            for batch in _batches(asked, 1):
                sent = submit(_sent, batch)
                found = [
                    submit(match_shard, *part.arguments, sent, distance, limit, only)
                    for part, only in parts
                ]
                total += sum(_results([submit(count_matches, each) for each in found]))
                check_total(total, most)
                merged.append(submit(merge_matches, *found))
            answers = _results(merged)
        counts = numpy.concatenate([[0], *(numpy.diff(answer.offsets) for answer in answers)])
        return (
            _joined([counts.cumsum()]),
            _joined([answer.found.distances for answer in answers]),
            _joined([answer.found.indices for answer in answers]),
        )

    def _queries(self, queries: object) -> tuple[Any, bool]:
        if not self._parts:
            raise ValueError("the index is closed")
        asked, is_vector = as_batch(queries, "queries", _CPU)
        check_width(asked, "queries", self._width, "the shards")
        if any(part.outline.dtype is FLOAT64 for part in self._parts):
            # One float64 shard makes the distances of them all float64.
            is_plain = isinstance(asked, Array)
            asked = as_array(Tensor, asked, FLOAT64) if is_plain else asked.dequantize(FLOAT64)
        return asked, is_vector

    def _filters(self, mask: object, among: object) -> tuple[Any, Any]:
        flags = None if mask is None else checked_mask(mask, len(self), _CPU)
        return flags, None if among is None else distinct(checked_ids(among, "among"))

    def close(self) -> None:
        """Lets the workers drop the shards. The index cannot be searched after this."""
        parts, self._parts = self._parts, []
        for part in parts:
            part.future.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@contextmanager
def _submitting(client: Any) -> Iterator[_Submit]:
    """Gives a function that starts a task under the caller's policy. A failure drops them all."""
    from tensorcore._index.shard_tasks import run_under

    snapshot = current_policy("cpu")
    futures: WeakSet[Any] = WeakSet()

    def submit(function: Callable[..., Any], *arguments: Any, home: str | None = None) -> Any:
        future = client.submit(
            partial(run_under, snapshot, function),
            *arguments,
            key=f"{function.__name__.strip('_')}-{os.urandom(16).hex()}",
            workers=home,
            allow_other_workers=home is not None,
        )
        futures.add(future)
        return future

    try:
        yield submit
    except BaseException:
        # A traceback that is kept, as in a notebook, would keep them running.
        for future in list(futures):
            future.release()
        raise


def _open_shards(client: Any, submit: _Submit, files: list[Any]) -> list[tuple[Any, Outline]]:
    """The future and the outline of each file, given as the arguments of `open_shard`.

    Each is assigned a home worker, or Dask would give such short tasks to whichever starts first.
    But a task that has waited for a cluster with no workers only ever goes to its home, even with
    `allow_other_workers`. So no task may keep a home that is lost.
    """
    from tensorcore._index.shard_tasks import open_shard, outline_shard

    def start(file: Any, home: str | None) -> tuple[Any, Any]:
        shard = submit(open_shard, *file, home=home)
        return shard, submit(outline_shard, shard)

    def finish(file: Any, home: str | None, shard: Any, described: Any) -> tuple[Any, Outline]:
        while home is not None:
            try:
                outline = described.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                if described.status == "error":  # the task's own
                    raise
                if home not in client.nthreads():
                    described.release()
                    shard.release()
                    home, (shard, described) = None, start(file, None)
            else:
                client.sync(client.scheduler.set_restrictions, worker={shard.key: None})
                return shard, outline
        return shard, described.result()

    homes = cycle(sorted(client.nthreads()) or [None])
    started = [(file, home, *start(file, home)) for file, home in zip(files, homes, strict=False)]
    return [finish(*each) for each in started]


def _filtered(submit: _Submit, parts: list[_Part], flags: Any, wanted: Any) -> list[Any]:
    """The shards that may have a row to offer, each with the future of its filter, or None."""
    from tensorcore._index.shard_tasks import Filter

    def share(part: _Part) -> Any:
        mask = None if flags is None else flags[part.first_row :][: part.outline.rows]
        if wanted is None:
            return Filter(mask)
        lowest, highest = part.id_range
        inside = wanted[wanted.searchsorted(lowest) : wanted.searchsorted(highest, "right")]
        return Filter(mask, inside - part.first_id)

    def allows_some(only: Any) -> bool:
        has_ids = only.among is None or len(only.among) > 0
        return has_ids and (only.mask is None or bool(only.mask.any()))

    if flags is None and wanted is None:
        return [(part, None) for part in parts]
    shares = [(part, share(part)) for part in parts]
    # If none has, one is still asked, so that the empty results have their formats.
    useful = [(part, only) for part, only in shares if allows_some(only)] or shares[:1]
    return [(part, submit(Filter, *only)) for part, only in useful]


def _search(submit: _Submit, parts: list[Any], queries: Any, k: int) -> Any:
    """The future of the queries' neighbours in all the shards."""
    from tensorcore._index.shard_tasks import merge_neighbours, search_shard

    sent = submit(_sent, queries)
    found = [submit(search_shard, *part.arguments, sent, k, only) for part, only in parts]
    while len(found) > 1:
        starts = range(0, len(found), _MERGED_AT_ONCE)
        found = [submit(merge_neighbours, k, *found[i : i + _MERGED_AT_ONCE]) for i in starts]
    return found[0]


def _checked_client(client: Any) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("ShardedIndex needs Dask: pip install 'dask[distributed]'") from error
    if not isinstance(client, Client):
        raise TypeError(f"dask_client must be a distributed.Client, not {type(client).__name__}")
    if client.asynchronous:
        raise ValueError("ShardedIndex needs a blocking Client, not one with asynchronous=True")
    return client


def _common_width(paths: list[Any], outlines: Iterable[Outline]) -> int:
    examples: dict[int, object] = {
        o.width: path for path, o in zip(paths, outlines, strict=True) if o.rows
    }
    if not examples:
        raise ValueError("there are no rows to search: every shard is empty")
    if len(examples) > 1:
        (width, path), (other_width, other), *_ = examples.items()
        raise ValueError(
            f"the widths differ: {width} columns in {path}, and {other_width} in {other}"
        )
    return next(iter(examples))


def _common_metric(asked: Metric | None, paths: list[Any], outlines: Iterable[Outline]) -> Metric:
    """Rows that are not a saved index have been indexed by `asked`, or else by l2."""
    common, source = asked, "metric="
    for path, outline in zip(paths, outlines, strict=True):
        if outline.rows or outline.metric:
            own = outline.metric or asked or Metric()
            if common is None:
                common, source = own, path
            if own != common:
                raise ValueError(f"the metrics differ: {own} in {path}, and {common} in {source}")
    return common or Metric()


def _check_distinct_ids(submit: _Submit, parts: list[_Part]) -> None:
    """A worker compares the ids of each run of shards whose ranges overlap."""
    from tensorcore._index.shard_tasks import find_shared_id, shard_ids

    runs: list[list[_Part]] = []
    for part in sorted(parts, key=lambda part: part.id_range):
        if not runs or part.id_range[0] > max(other.id_range[1] for other in runs[-1]):
            runs.append([])
        runs[-1].append(part)
    for run in (run for run in runs if len(run) > 1):
        ids = [submit(shard_ids, *part.arguments) for part in run]
        if shared := submit(find_shared_id, *ids).result():
            first, second, *_ = (run[number].path for number in shared[1])
            raise ValueError(
                f"the id {shared[0]} is in both {first} and {second}; each shard needs its own"
            )


def _joined(arrays: Sequence[Any]) -> Tensor:
    return as_array(Tensor, numpy.concatenate(arrays), None, _CPU)


def _batches(queries: Any, k: int) -> list[Any]:
    """At least one, so that no queries give results of the right format."""
    count = queries.shape[0]
    step = max(1, _BATCH_BYTES // max(queries.nbytes // max(count, 1), k * _NEIGHBOUR_BYTES))
    return [row_slice(queries, start, start + step) for start in range(0, max(count, 1), step)]


def _sent(value: Any) -> Any:
    """Replaces `Client.scatter`: Dask reruns a lost task, but cannot restore scattered data."""
    return value


def _results(futures: list[Any]) -> list[Any]:
    """`Client.gather` would log a traceback for each future that an interrupt abandons."""
    return [future.result() for future in futures]
