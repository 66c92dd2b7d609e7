"""Exact nearest neighbours over files of rows that the workers of a Dask cluster keep.

Dask and the file readers are imported on first use, to keep `import tensorcore` quick.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, cycle
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from weakref import WeakSet

import numpy

from tensorcore._core.array import Array
from tensorcore._core.device import device
from tensorcore._core.policy.snapshot import current_policy
from tensorcore._ops.exchange.exporting import to_native
from tensorcore._ops.exchange.importing import as_array
from tensorcore._ops.knn.functions import checked_k, checked_mask
from tensorcore._ops.knn.metric import Metric, as_metric
from tensorcore._ops.knn.operands import FLOAT64, as_batch, check_width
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
    first_row: int


class _Search(NamedTuple):
    part: _Part
    mask: Any  # a future, or None
    allowed: int


class ShardedIndex:
    """A `FlatIndex` whose rows are in files, each opened and kept by a worker of a Dask cluster.

    Rows are numbered through the files in the order given, and `search` answers exactly as one
    index of them all would. A file is a .npy or a safetensors file that every worker can read;
    `tensor` names the rows in safetensors files that hold more. Workers keep a copy of their rows,
    or with `copy=False` map the files. A file whose rows have changed when it is next read raises
    ValueError. `close`, or the end of a `with` block, frees the workers' memory.
    """

    def __init__(
        self,
        dask_client: Client,
        shard_paths: Iterable[str | os.PathLike[str]],
        metric: Metric | str = "l2",
        *,
        tensor: str | None = None,
        copy: bool = True,
    ) -> None:
        from pathlib import Path

        self._client, self._metric = _checked_client(dask_client), as_metric(metric)
        if isinstance(shard_paths, str | bytes | os.PathLike | set | frozenset):
            kind = type(shard_paths).__name__
            raise TypeError(f"shard_paths is a list of files in the rows' order, not a {kind}")
        paths = [Path(path).absolute() for path in shard_paths]
        if not paths:
            raise ValueError("there are no shards: shard_paths is empty")

        with _submitting(self._client) as submit:
            files = [(path, tensor, self._metric, copy) for path in paths]
            shards, outlines = zip(*_open_shards(self._client, submit, files), strict=True)
            self._width = _common_width(paths, outlines)
        self._offsets = tuple(accumulate((outline.rows for outline in outlines), initial=0))
        parts = map(_Part, shards, outlines, self._offsets)
        self._parts = [part for part in parts if part.outline.rows]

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

    def search(self, queries: object, k: int, mask: object = None) -> tuple[Tensor, Tensor]:
        """The distances and the indices of each query's `k` nearest rows, as `knn` gives them.

        The workers search under the policy in force here. `mask` covers the rows of all the files.
        The shards are on the CPU, and so must tensors be.
        """
        parts = self._parts
        if not parts:
            raise ValueError("the index is closed")
        asked, is_vector = as_batch(queries, "queries", _CPU)
        check_width(asked, "queries", self._width, "the shards")
        flags, allowed = (None, len(self)) if mask is None else checked_mask(mask, len(self), _CPU)
        k = checked_k(k, allowed, mask is not None)
        if any(part.outline.dtype is FLOAT64 for part in parts):
            # One float64 shard makes the distances of them all float64.
            is_plain = isinstance(asked, Array)
            asked = as_array(Tensor, asked, FLOAT64) if is_plain else asked.dequantize(FLOAT64)

        with _submitting(self._client) as submit:
            searches = [_Search(part, *_allowed_rows(submit, part, flags)) for part in parts]
            answers = _results(
                [_search(submit, searches, batch, k) for batch in _batches(asked, k)]
            )
        distances, indices, _ = (
            as_array(Tensor, numpy.concatenate(field), None, _CPU)
            for field in zip(*answers, strict=True)
        )
        return (distances[0], indices[0]) if is_vector else (distances, indices)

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


def _allowed_rows(submit: _Submit, part: _Part, flags: Array | None) -> tuple[Any, int]:
    """The shard's share of a mask, on its way to the cluster, and how many rows it allows."""
    if flags is None:
        return None, part.outline.rows
    own = to_native(flags)[part.first_row :][: part.outline.rows]
    count = int(numpy.count_nonzero(own))
    return submit(_sent, own) if 0 < count < len(own) else None, count


def _search(submit: _Submit, searches: list[_Search], queries: Any, k: int) -> Any:
    """The future of the queries' neighbours in all the shards."""
    from tensorcore._index.shard_tasks import merge_neighbours, search_shard

    sent = submit(_sent, queries)
    found = [
        submit(search_shard, *part, sent, min(k, allowed), mask)
        for part, mask, allowed in searches
        if allowed
    ]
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


def _batches(queries: Any, k: int) -> list[Any]:
    """At least one, so that no queries give results of the right format."""
    count = queries.shape[0]
    step = max(1, _BATCH_BYTES // max(queries.nbytes // max(count, 1), k * _NEIGHBOUR_BYTES))
    return [queries[start : start + step] for start in range(0, max(count, 1), step)]


def _sent(value: Any) -> Any:
    """Replaces `Client.scatter`: Dask reruns a lost task, but cannot restore scattered data."""
    return value


def _results(futures: list[Any]) -> list[Any]:
    """`Client.gather` would log a traceback for each future that an interrupt abandons."""
    return [future.result() for future in futures]
