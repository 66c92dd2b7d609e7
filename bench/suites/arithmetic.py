"""Elementwise operations on normal values, in and out of the cache."""

from collections.abc import Iterator
from functools import partial

import jax
import numkong
import numpy
import torch

import tensorcore as tc
from bench import peers
from bench.harness import Contest, Row

SMALL, LARGE = 18, 25
TARGETS = {"float32": 0.9, "bfloat16": 1, "float8_e4m3fn": 2}


def contest(function: str, format: str, size: int) -> Contest:
    inputs = [peers.normal(size, format, seed) for seed in range(2 if function == "add" else 1)]
    calls = {
        "NumPy": partial(getattr(numpy, function), *inputs),
        "JAX": peers.jitted(getattr(jax.numpy, function), *map(peers.to_jax, inputs)),
    }
    if tc.dtype(format).bits > 8:
        calls["torch"] = partial(getattr(torch, function), *map(peers.to_torch, inputs))
    if function == "add":
        calls["NumKong"] = partial(numkong.add, *map(peers.to_numkong, inputs))
    ours = partial(getattr(tc, function), *map(peers.to_tensorcore, inputs))
    expected = peers.to_float32(calls["NumPy"]()[:100_000])
    for name, call in {"ours": ours, **calls}.items():
        result = peers.to_float32(call())[:100_000]
        close = numpy.isclose(result, expected, 4 * tc.finfo(format).eps, 0, equal_nan=True)
        assert close.mean() > (0.9999999 if name == "ours" else 0.99), name
    return Contest(ours, calls, size, also_uncached=size > 1 << SMALL)


def rows() -> Iterator[Row]:
    for format, target in TARGETS.items():
        for function in ("add", "exp"):
            for power in (SMALL, LARGE):
                name = f"{format} {function}, 2^{power}"
                yield Row(name, target, partial(contest, function, format, 1 << power))
