"""Indexing and ordering. No row has a target."""

from collections.abc import Iterator
from functools import partial

import numpy
import torch

import tensorcore as tc
from bench import peers
from bench.harness import Contest, Row

SIZE = 1 << 20


def embedding(name: str) -> Contest:
    """4096 rows of a 32000 x 1024 table. The peers hold a 4-bit value in a byte."""
    table = peers.normal((32000, 1024), name)
    rows = numpy.random.default_rng(1).integers(len(table), size=4096)
    raw = torch.from_numpy(table.view(f"int{8 * table.itemsize}"))
    calls = {
        "NumPy": partial(table.take, rows, axis=0),
        "torch": partial(torch.index_select, raw, 0, torch.from_numpy(rows)),
    }
    ours = partial(tc.take, peers.to_tensorcore(table), tc.asarray(rows), axis=0)
    assert numpy.array_equal(ours().numpy(), calls["NumPy"]())
    return Contest(ours, calls, ours().size)


def mask(name: str) -> Contest:
    values = peers.normal((1024, 1024), name)
    kept = peers.normal((1024, 1024), seed=1) > 0
    calls = {
        "NumPy": partial(values.__getitem__, kept),
        "torch": partial(torch.masked_select, peers.to_torch(values), torch.from_numpy(kept)),
    }
    ours = partial(peers.to_tensorcore(values).__getitem__, tc.asarray(kept))
    assert numpy.array_equal(ours().numpy(), values[kept])
    return Contest(ours, calls, SIZE)


def ordering(function: str, name: str) -> Contest:
    """NumPy sorts its float32 values faster than ml_dtypes' narrow ones, so it gets those."""
    values = peers.normal(SIZE, name)
    wide = peers.to_float32(values)
    calls = {"NumPy": partial(getattr(numpy, function), wide)}
    if name in ("float32", "bfloat16"):
        calls["torch"] = partial(getattr(torch, function), peers.to_torch(values))
    ours = partial(getattr(tc, function), peers.to_tensorcore(values))
    expected = getattr(numpy, function)(wide, kind="stable")
    assert numpy.array_equal(peers.to_float32(ours()), expected)
    return Contest(ours, calls, SIZE)


def topk(name: str, length: int, k: int) -> Contest:
    values = peers.normal((SIZE // length, length), name)
    theirs = partial(torch.topk, peers.to_torch(values), k)
    ours = partial(tc.topk, peers.to_tensorcore(values), k)
    assert numpy.array_equal(peers.to_float32(ours().values), peers.to_float32(theirs().values))
    return Contest(ours, {"torch": theirs}, SIZE)


def rows() -> Iterator[Row]:
    for name in ("bfloat16", "int4"):
        yield Row(f"take rows of {name}", None, partial(embedding, name))
    yield Row("mask of bfloat16", None, partial(mask, "bfloat16"))
    for name in ("float32", "bfloat16", "float8_e4m3fn"):
        for function in ("sort", "argsort"):
            yield Row(f"{function} {name}, 2^20", None, partial(ordering, function, name))
    for length, k in ((1 << 17, 50), (64, 8)):
        yield Row(f"top {k} of {length} bfloat16", None, partial(topk, "bfloat16", length, k))
