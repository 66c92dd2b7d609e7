"""What a retrieval service asks of an index beside a plain search, against FAISS."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import faiss
import numpy
from numpy.typing import NDArray

import tensorcore as tc
from bench.harness import Contest, Row
from bench.suites.neighbours import K, gaussian, multiply_in_blocks, recall

ROWS, WIDTH = 500_000, 128


@lru_cache(maxsize=1)
def indexes(count: int = ROWS, width: int = WIDTH) -> tuple[NDArray[Any], tc.FlatIndex, Any]:
    rows, peer = gaussian(count, width), faiss.IndexFlatL2(width)
    peer.add(rows)
    return rows, tc.FlatIndex(rows, copy=False), peer


def filtered(count: int, share: float, by_id: bool, *shape: int) -> Contest:
    rows, index, _ = indexes(*shape)
    queries = gaussian(count, index.width, 1)
    mask = numpy.random.default_rng(0).random(len(rows)) < share
    allowed = numpy.flatnonzero(mask)

    def ids() -> NDArray[Any]:
        return allowed if by_id else numpy.flatnonzero(mask)

    def gathered() -> NDArray[Any]:
        chosen = ids()
        found: NDArray[Any] = chosen[faiss.knn(queries, rows.take(chosen, axis=0), K)[1]]
        return found

    ours = partial(
        index.search, queries, K, None if by_id else mask, among=allowed if by_id else None
    )
    assert recall(gathered(), ours()[1].numpy()) > 0.99
    calls = {"FAISS": gathered, "a bare matmul": lambda: queries @ rows.take(ids(), axis=0).T}
    return Contest(ours, calls)


def among_hashes() -> Contest:
    """The ids are in no order, so the peers too look them up, in a sorted copy."""
    rows, queries, rng = indexes()[0], gaussian(200, WIDTH, 1), numpy.random.default_rng(0)
    ids = rng.integers(0, 1 << 62, ROWS)
    allowed, order = ids[rng.random(ROWS) < 0.01], ids.argsort()
    ordered, index = ids[order], tc.FlatIndex(rows, ids=ids, copy=False)

    def positions() -> NDArray[Any]:
        found: NDArray[Any] = order[ordered.searchsorted(numpy.sort(allowed))]
        return found

    def gathered() -> NDArray[Any]:
        chosen = positions()
        found: NDArray[Any] = ids[chosen[faiss.knn(queries, rows.take(chosen, axis=0), K)[1]]]
        return found

    ours = partial(index.search, queries, K, among=allowed)
    assert recall(gathered(), ours()[1].numpy()) > 0.99
    calls = {"FAISS": gathered, "a bare matmul": lambda: queries @ rows.take(positions(), axis=0).T}
    return Contest(ours, calls)


def small() -> Contest:
    rows, query, peer = gaussian(4000, WIDTH), gaussian(1, WIDTH, 1), faiss.IndexFlatL2(WIDTH)
    peer.add(rows)
    ours, call = partial(tc.FlatIndex(rows).search, query, K), partial(peer.search, query, K)
    assert recall(call()[1], ours()[1].numpy()) == 1
    return Contest(ours, {"FAISS": call, "a bare matmul": partial(numpy.matmul, query, rows.T)})


def within(count: int, matches: int) -> Contest:
    (rows, index, peer), queries = indexes(), gaussian(count, WIDTH, 1)
    radius = float(
        numpy.sort(index.search(queries, matches)[0].numpy(), None)[count * matches // 2]
    )
    ours, call = (
        partial(index.range_search, queries, radius),
        partial(peer.range_search, queries, radius**2),
    )
    assert abs(len(call()[2]) / len(ours()[2]) - 1) < 0.02
    calls = {"FAISS": call, "a bare matmul": partial(multiply_in_blocks, queries, rows)}
    return Contest(ours, calls, 2 * count * ROWS * WIDTH)


def centres(width: int, k: int) -> Contest:
    points, means = gaussian(100_000, width), gaussian(256, width, 1)
    ours, call = partial(tc.knn, points, means, k), partial(faiss.knn, points, means, k)
    assert recall(call()[1], ours()[1].numpy()) > 0.999
    calls = {"FAISS": call, "a bare matmul": partial(numpy.matmul, points, means.T)}
    return Contest(ours, calls, 2 * len(points) * means.size)


def graph() -> Contest:
    rows = gaussian(10_000, WIDTH)
    ours, call = partial(tc.knn_graph, rows, K), partial(faiss.knn, rows, rows, K + 1)
    assert recall(call()[1][:, 1:], ours()[1].numpy()) > 0.999
    calls = {"FAISS": call, "a bare matmul": partial(multiply_in_blocks, rows, rows)}
    return Contest(ours, calls, 2 * len(rows) * rows.size)


def replacing(count: int) -> Contest:
    rows, rng = indexes()[0], numpy.random.default_rng(0)
    ids = rng.permutation(ROWS)
    index, peer = tc.FlatIndex(rows, ids=ids), faiss.IndexIDMap(faiss.IndexFlatL2(WIDTH))
    peer.add_with_ids(rows, ids)

    def theirs() -> None:
        some = rng.choice(ROWS, count, replace=False)
        peer.remove_ids(some)
        peer.add_with_ids(rows[:count], some)

    def ours() -> None:
        index.add(rows[:count], ids=rng.choice(ROWS, count, replace=False))

    return Contest(ours, {"FAISS": theirs})


def opening() -> Contest:
    rows, index, peer = indexes(1_000_000)
    folder = TemporaryDirectory()
    index.save(Path(folder.name, "ours"))
    faiss.write_index(peer, f"{folder.name}/theirs")

    def ours() -> tc.FlatIndex:
        return tc.FlatIndex.load(Path(folder.name, "ours"))

    assert ours().search(rows[7], 1)[1].tolist() == [7]
    return Contest(ours, {"FAISS": partial(faiss.read_index, f"{folder.name}/theirs")})


def rows() -> Iterator[Row]:
    yield Row("200 queries, a mask of 1%", 1, partial(filtered, 200, 0.01, False))
    yield Row("200 queries, among 1%", 1, partial(filtered, 200, 0.01, True))
    yield Row("200 queries, among 1% of hashed ids", 1, among_hashes)
    yield Row("200 queries, among 20%", 1, partial(filtered, 200, 0.2, True))
    yield Row("one query, among 1%", 1, partial(filtered, 1, 0.01, True))
    yield Row("one query of 4,000 rows", None, small)
    yield Row("a radius, 1,000 queries", 1.5, partial(within, 1000, 100))
    yield Row("a radius, one query", 1.5, partial(within, 1, 1000))
    for width in (16, 128):
        yield Row(f"the nearest of 256 centres, {width} columns", 1.5, partial(centres, width, 1))
    yield Row("the 8 nearest of 256 centres, 128 columns", None, partial(centres, 128, 8))
    yield Row("a graph of 10,000 rows", None, graph)
    yield Row("replacing one row", None, partial(replacing, 1))
    yield Row("replacing 1,000 rows", None, partial(replacing, 1000))
    yield Row("opening a saved index of 1,000,000 rows", None, opening)
    for name, by_id in (("a mask of", False), ("among", True)):
        odd = partial(filtered, 173, 0.01, by_id, 411_111, 101)
        yield Row(f"173 queries, {name} 1% of 411,111 x 101", 1, odd)
