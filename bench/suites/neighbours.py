"""Exact search beside FAISS, and pairwise distances beside SciPy, scikit-learn and torch."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import faiss
import numpy
from numpy.typing import NDArray

import tensorcore as tc
from bench.harness import Contest, Row

K = 10
QUERIES = 500
GAUSSIAN, EMBEDDINGS = "200000 x 384", "distilgpt2"
# The targets for many queries and for one.
TARGETS = {"float32": (1.5, 3), "bfloat16": (3, 1.2), "int8": (3, 1.2), "int4": (3, 1.2)}
QUANTIZERS = {"bfloat16": "QT_bf16", "int8": "QT_8bit", "int4": "QT_4bit"}
PAIRWISE = ("euclidean", "cosine", "cityblock", "chebyshev", "canberra", "jensenshannon")


def gaussian(rows: int, width: int, seed: int = 0) -> NDArray[Any]:
    return tc.random.default_rng(seed).normal(size=(rows, width)).numpy()


@lru_cache(maxsize=1)
def dataset(name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Queries, and rows that do not include them."""
    if name == GAUSSIAN:
        return gaussian(QUERIES, 384, 1), gaussian(200_000, 384)
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    tokens = tc.load(path)["transformer.wte.weight"].numpy()
    asked = numpy.arange(QUERIES) * 100
    return tokens[asked], numpy.delete(tokens, asked, axis=0)


def recall(found: NDArray[Any], expected: NDArray[Any]) -> float:
    return float((found[:, :, None] == expected[:, None, :]).any(axis=2).mean())


def multiply_in_blocks(queries: NDArray[Any], rows: NDArray[Any]) -> None:
    step = (1 << 21) // len(queries)
    for start in range(0, len(rows), step):
        numpy.matmul(queries, rows[start : start + step].T)


def checked_search(queries: Any, rows: Any, metric: str = "l2") -> Callable[[], Any]:
    search = partial(tc.FlatIndex(rows, metric).search, queries, K)
    direct = tc.knn(queries[:2], rows, K, tc.Metric(metric, fast=False))
    assert search()[1][:2].tolist() == direct[1].tolist()
    return search


def against_faiss(data: str, name: str, count: int) -> Contest:
    """Each side holds the rows at the same width: FAISS scales by column, and we by row."""
    queries, rows = dataset(data)
    queries, width = queries[:count], rows.shape[1]
    if name == "float32":
        peer, ours = faiss.IndexFlatL2(width), rows
    else:
        peer = faiss.IndexScalarQuantizer(width, getattr(faiss.ScalarQuantizer, QUANTIZERS[name]))
        peer.train(rows[::10])
        if name == "bfloat16":
            ours = tc.asarray(rows).astype(name)
        else:
            ours = tc.quantize(rows, tc.Scheme(name, block="row"))
    peer.add(rows)
    search = checked_search(queries, ours)
    floor = 0.2 if name == "int4" else 0.8
    assert recall(peer.search(queries[:8], K)[1], search()[1][:8].numpy()) >= floor
    calls = {"FAISS": partial(peer.search, queries, K)}
    if name == "float32":
        calls["a bare matmul"] = partial(multiply_in_blocks, queries, rows)
    return Contest(search, calls, 2 * count * rows.size)


def hamming(data: str, count: int) -> Contest:
    queries, rows = dataset(data)
    centre = rows.mean(axis=0)
    bits = [values > centre for values in (queries[:count], rows)]
    search = checked_search(*(tc.asarray(values).astype("uint1") for values in bits), "hamming")
    peer = faiss.IndexBinaryFlat(rows.shape[1])
    peer.add(numpy.packbits(bits[1], axis=1))
    call = partial(peer.search, numpy.packbits(bits[0], axis=1), K)
    assert (call()[0] == numpy.rint(search()[0].numpy() * rows.shape[1])).all()
    return Contest(search, {"FAISS": call}, 2 * count * rows.size)


def without_index(count: int) -> Contest:
    queries, rows = dataset(GAUSSIAN)
    ours, call = (
        partial(tc.knn, queries[:count], rows, K),
        partial(faiss.knn, queries[:count], rows, K),
    )
    assert recall(call()[1], ours()[1].numpy()) > 0.99
    return Contest(ours, {"FAISS": call}, 2 * count * rows.size)


def worst_case(count: int) -> Contest:
    """Two large columns of random sign leave int8 no steps for the ones that rank the rows."""
    from tensorcore._backend.cpu.knn.distances import DistanceComputer, Segment
    from tensorcore._backend.cpu.knn.search import find_neighbours
    from tensorcore._ops.knn.operands import plan_distances

    queries, rows = (values.copy() for values in dataset(GAUSSIAN))
    for values in (queries, rows):
        values[:, :2] = numpy.sign(values[:, :2]) * 150
    index, asked = tc.FlatIndex(rows), tc.asarray(queries[:count])
    sources, origin, _ = index._contents.database(None, None, count)
    computer = DistanceComputer(plan_distances(index.metric, [asked]))

    def starting_with(copy: str) -> str:
        results = tc.empty((count, K)), tc.empty((count, K), dtype="int64"), None
        return find_neighbours(computer, origin, Segment(asked), sources, *results, copy)

    assert starting_with("codes") == starting_with("stored") == "stored"
    calls = {"our float path": partial(starting_with, "stored")}
    return Contest(partial(starting_with, "codes"), calls, 2 * count * rows.size)


def growth() -> Contest:
    """The peer does the same work as ten searches of a tenth of the rows."""
    queries, rows = dataset(GAUSSIAN)
    tenths = [tc.FlatIndex(part) for part in numpy.split(rows, 10)]
    calls = {"ten tenths": lambda: [index.search(queries, K) for index in tenths]}
    return Contest(checked_search(queries, rows), calls, 2 * QUERIES * rows.size)


def pairwise(metric: str) -> Contest:
    import torch
    from scipy.spatial.distance import cdist
    from sklearn.metrics import pairwise_distances

    size = 2000 if metric in ("euclidean", "cosine") else 300
    x, y = abs(gaussian(size, 250, 2)), abs(gaussian(size + 1, 250, 3))
    calls = {"SciPy": partial(cdist, x, y, metric)} if size == 300 else {}
    if metric in ("euclidean", "cosine", "cityblock"):
        calls["scikit-learn"] = partial(pairwise_distances, x, y, metric)
    if power := {"euclidean": 2, "cityblock": 1, "chebyshev": numpy.inf}.get(metric):
        calls["torch"] = partial(torch.cdist, torch.from_numpy(x), torch.from_numpy(y), power)
    ours = partial(tc.pairwise_distance, x, y, metric)
    for peer, call in calls.items():
        assert numpy.allclose(ours().numpy(), numpy.asarray(call()), rtol=1e-4), peer
    return Contest(ours, calls, 2 * len(x) * y.size)


def rows() -> Iterator[Row]:
    batches = [(QUERIES, f"{QUERIES} queries"), (1, "one query")]
    for data in (GAUSSIAN, EMBEDDINGS):
        for name, targets in TARGETS.items():
            for (count, batch), target in zip(batches, targets, strict=True):
                yield Row(
                    f"{data}, {name}, {batch}", target, partial(against_faiss, data, name, count)
                )
        for count, batch in batches:
            yield Row(f"{data}, 1-bit Hamming, {batch}", 1.2, partial(hamming, data, count))
    for count, batch in batches:
        yield Row(f"knn without an index, {batch}", None, partial(without_index, count))
        yield Row(f"worst case for pruning, {batch}", 0.77, partial(worst_case, count))
    yield Row("ten times the rows", 0.9, growth)
    for metric in PAIRWISE:
        yield Row(f"pairwise {metric}", None, partial(pairwise, metric))
