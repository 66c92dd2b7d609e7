"""Casts of normal values, in and out of the cache."""

from collections.abc import Iterator
from functools import partial

import numkong
import numpy
import torch

import tensorcore as tc
from bench import peers
from bench.harness import Contest, Row

SMALL, LARGE = 18, 25
FP8, FP6, FP4 = "float8_e4m3fn", "float6_e3m2fn", "float4_e2m1fn"

# Source, target, and the targets for the small and the large size.
AGAINST_PEERS = [
    ("float32", "bfloat16", 1, 1.5),
    ("float32", "float16", 1, 1.5),
    ("float32", FP8, 3, 2),
    (FP8, "float32", 1.5, 1.5),
    ("float32", FP6, 2, 2),
    ("float32", FP4, 10, 10),
    (FP4, "float32", 3, 1.5),
    ("float32", "int4", 3, 3),
]
WITHOUT_PEERS = [
    "int3",
    "int5",
    "int7",
    tc.register_float("e3m3", exponent_bits=3, mantissa_bits=3, specials="finite").name,
    tc.register_float("e5m6", exponent_bits=5, mantissa_bits=6).name,
]
INTO_OUT = [
    *((source, target) for source, target, _, _ in AGAINST_PEERS),
    ("bfloat16", "float32"),
    ("float64", "float32"),
    ("float64", "bfloat16"),
    ("bfloat16", FP8),
    (FP8, "bfloat16"),
    (FP8, FP4),
    ("int4", "int8"),
]


def against_peers(source: str, target: str, size: int) -> Contest:
    values, numpy_target = peers.normal(size, source), peers.numpy_dtype(target)
    calls = {"ml_dtypes": partial(values.astype, numpy_target)}
    if target != FP6:
        calls["JAX"] = peers.jitted(lambda x: x.astype(numpy_target), peers.to_jax(values))
    if all(name in ("float32", "bfloat16", "float16", FP8) for name in (source, target)):
        calls["torch"] = partial(peers.to_torch(values).to, getattr(torch, target))
    if source in peers.NUMKONG_NAMES and target in peers.NUMKONG_NAMES:
        operand = peers.to_numkong(values)
        calls["NumKong"] = partial(numkong.astype, operand, peers.NUMKONG_NAMES[target])
    ours = partial(peers.to_tensorcore(values).astype, tc.dtype(target))
    expected = peers.to_float32(calls["ml_dtypes"]())
    assert numpy.array_equal(peers.to_float32(ours()), expected)
    for name, call in calls.items():
        assert numpy.mean(peers.to_float32(call()) == expected) > 0.99, name
    return Contest(ours, calls, size, also_uncached=size > 1 << SMALL)


def against_fp6(target: str, size: int) -> Contest:
    values = peers.normal(size)
    tensor = peers.to_tensorcore(values)
    ours = partial(tensor.astype, tc.dtype(target))
    assert numpy.median(abs(peers.to_float32(ours()) - values)) < 0.6
    return Contest(ours, {"our fp6": partial(tensor.astype, tc.dtype(FP6))}, size)


def against_copy(source: str, target: str, size: int) -> Contest:
    """The copy reads and writes as many bytes, in all, as the cast does."""
    values = peers.normal(size, source)
    tensor, out = peers.to_tensorcore(values), tc.empty(size, dtype=target)
    ours = partial(tensor.astype, out.dtype, out=out)
    assert numpy.array_equal(ours().numpy(), values.astype(peers.numpy_dtype(target)))
    original = numpy.ones((tensor.nbytes + out.nbytes) // 2, numpy.uint8)
    duplicate = original.copy()
    copies = {
        "torch copy": partial(torch.from_numpy(duplicate).copy_, torch.from_numpy(original)),
        "our copy": partial(tc.asarray(original).astype, tc.uint8, out=tc.asarray(duplicate)),
    }
    return Contest(ours, copies, size)


def rows() -> Iterator[Row]:
    for source, target, *targets in AGAINST_PEERS:
        for power, goal in zip((SMALL, LARGE), targets, strict=True):
            name = f"{source} to {target}, 2^{power}"
            yield Row(name, goal, partial(against_peers, source, target, 1 << power))
    for target in WITHOUT_PEERS:
        for power in (SMALL, LARGE):
            yield Row(
                f"float32 to {target}, 2^{power}", 0.5, partial(against_fp6, target, 1 << power)
            )
    for source, target in INTO_OUT:
        name = f"{source} to {target}, 2^{LARGE} into out"
        yield Row(name, 0.8, partial(against_copy, source, target, 1 << LARGE))
