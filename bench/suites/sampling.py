"""Random samples, in and out of the cache."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy
import torch

import tensorcore as tc
from bench import peers
from bench.harness import Call, Contest, Row

SMALL, LARGE = 18, 25
# Mean and standard deviation.
MOMENTS = {
    "uniform": (0.5, 12**-0.5),
    "normal": (0, 1),
    "exponential": (1, 1),
    "truncated_normal": (0, 0.8796),
    "bernoulli": (0.3, 0.21**0.5),
    "integers": (49.5, 28.87),
}
NUMPY_NAMES = {
    "uniform": "random",
    "normal": "standard_normal",
    "exponential": "standard_exponential",
}


def contest(name: str, size: int, ours: Call, calls: dict[str, Call]) -> Contest:
    mean, deviation = MOMENTS[name]
    for who, call in {"ours": ours, **calls}.items():
        values = peers.to_float32(call())
        assert values.shape == (size,), who
        assert abs(values.mean() - mean) < 0.03 * deviation, who
        assert abs(values.std() - deviation) < 0.03 * deviation, who
    return Contest(ours, calls, size, also_uncached=size > 1 << SMALL)


def reals(name: str, dtype: str, size: int) -> Contest:
    torch_dtype, jax_dtype = getattr(torch, dtype), peers.numpy_dtype(dtype)
    fill = getattr(torch.Tensor, f"{name}_", partial(torch.nn.init.trunc_normal_, a=-2, b=2))
    calls = {"torch": lambda: fill(torch.empty(size, dtype=torch_dtype))}
    if dtype != "float64":
        bounds = (-2, 2) if name == "truncated_normal" else ()
        sampler = getattr(jax.random, name)
        calls["JAX"] = peers.jitted(
            lambda key: sampler(key, *bounds, (size,), jax_dtype), jax.random.key(0)
        )
    if dtype != "bfloat16" and name in NUMPY_NAMES:
        method = getattr(numpy.random.default_rng(0), NUMPY_NAMES[name])
        calls["NumPy"] = partial(method, size, dtype)
    ours = partial(getattr(tc.random.default_rng(0), name), size=size, dtype=dtype)
    return contest(name, size, ours, calls)


def bernoulli(size: int) -> Contest:
    calls = {
        "torch": lambda: torch.empty(size, dtype=torch.bool).bernoulli_(0.3),
        "JAX": peers.jitted(lambda key: jax.random.bernoulli(key, 0.3, (size,)), jax.random.key(0)),
    }
    return contest("bernoulli", size, partial(tc.random.default_rng(0).bernoulli, 0.3, size), calls)


def integers(size: int) -> Contest:
    calls = {
        "torch": partial(torch.randint, 0, 100, (size,)),
        "NumPy": partial(numpy.random.default_rng(0).integers, 0, 100, size),
    }
    ours = partial(tc.random.default_rng(0).integers, 0, 100, size)
    return contest("integers", size, ours, calls)


def permutation(size: int) -> Contest:
    ours = partial(tc.random.default_rng(0).permutation, size)
    assert numpy.array_equal(numpy.sort(ours().numpy()), numpy.arange(size))
    calls = {
        "torch": partial(torch.randperm, size),
        "NumPy": partial(numpy.random.default_rng(0).permutation, size),
    }
    return Contest(ours, calls, size)


def rows() -> Iterator[Row]:
    for name in "uniform", "normal":
        for dtype in "float32", "bfloat16":
            for power in SMALL, LARGE:
                yield Row(f"{name} {dtype}, 2^{power}", 2, partial(reals, name, dtype, 1 << power))
    size = 1 << SMALL
    for name in "uniform", "normal":
        yield Row(f"{name} float64, 2^{SMALL}", None, partial(reals, name, "float64", size))
    for name in "exponential", "truncated_normal":
        yield Row(f"{name} float32, 2^{SMALL}", None, partial(reals, name, "float32", size))
    for setup in bernoulli, integers, permutation:
        yield Row(f"{setup.__name__}, 2^{SMALL}", None, partial(setup, size))
