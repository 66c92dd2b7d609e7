"""Attention, rotary embeddings and an embedding's gradient."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy
import torch
from torch.nn.functional import scaled_dot_product_attention

import tensorcore as tc
from bench import peers
from bench.harness import Contest, Row


def checked(ours: Any, calls: dict[str, Any], name: str, work: float) -> Contest:
    tolerance = 1e-3 if name == "float32" else 5e-2
    for call in calls.values():
        theirs = peers.to_float32(call()).reshape(ours().shape)
        assert numpy.allclose(peers.to_float32(ours()), theirs, tolerance, tolerance)
    return Contest(ours, calls, work)


def attention(
    name: str, cache: str, heads: int, key_heads: int, tokens: int, length: int, width: int
) -> Contest:
    """Causal. torch gets a narrower or quantized cache already decoded to the queries' format."""
    q = peers.to_tensorcore(peers.normal((1, heads, tokens, width), name))
    k, v = (tc.asarray(peers.normal((1, key_heads, length, width), seed=seed)) for seed in (1, 2))
    k, v = (x.astype(cache) if "float" in cache else tc.quantize(x, cache) for x in (k, v))
    theirs = [peers.to_torch(tc.astype(x, name).numpy()) for x in (q, k, v)]
    sdpa = partial(scaled_dot_product_attention, is_causal=tokens > 1)
    calls = {"torch": partial(sdpa, *theirs, enable_gqa=True)}
    if tokens == 1:
        # As rows of one head, the queries that share keys read them only once.
        rows = theirs[0].reshape(1, key_heads, -1, width)
        calls["torch, heads as rows"] = partial(sdpa, rows, *theirs[1:])
    work = 4 * heads * width * (tokens * length - tokens * (tokens - 1) // 2)
    return checked(partial(tc.attention, q, k, v, causal=True), calls, name, work)


def rope(name: str, heads: int, tokens: int, width: int) -> Contest:
    """The peers get their cosines and sines ready made."""
    x, half = peers.normal((heads, tokens, width), name), width // 2
    angles = numpy.arange(tokens)[:, None] * 10000.0 ** (-numpy.arange(half) / half)
    arrays = [x, *(turn(angles).astype(x.dtype) for turn in (numpy.cos, numpy.sin))]

    def rotated(join: Any, x: Any, cosines: Any, sines: Any) -> Any:
        a, b = x[..., :half], x[..., half:]
        return join([a * cosines - b * sines, b * cosines + a * sines], -1)

    calls = {
        "torch": partial(rotated, torch.cat, *map(peers.to_torch, arrays)),
        "JAX": peers.jitted(partial(rotated, jnp.concatenate), *map(peers.to_jax, arrays)),
    }
    return checked(partial(tc.rope, peers.to_tensorcore(x), tc.arange(tokens)), calls, name, x.size)


def add_at(name: str, shape: tuple[int, ...], entries: int) -> Contest:
    values = peers.normal((entries, *shape[1:]), name)
    indices = numpy.random.default_rng(1).integers(shape[0], size=entries)
    ours, theirs = tc.zeros(shape, name), torch.zeros(shape, dtype=getattr(torch, name))
    add = partial(tc.add_at, ours, tc.asarray(indices), peers.to_tensorcore(values))
    calls = {"torch": partial(theirs.index_add_, 0, torch.tensor(indices), peers.to_torch(values))}
    add()
    assert numpy.allclose(peers.to_float32(ours), peers.to_float32(calls["torch"]()), 0.05, 0.05)
    if len(shape) == 1:
        calls["NumPy"] = partial(numpy.add.at, numpy.zeros(shape, name), indices, values)
    return Contest(add, calls, values.size)


def rows() -> Iterator[Row]:
    for name in ("float32", "bfloat16"):
        for heads, key_heads, tokens, length, width in [
            (9, 3, 1, 256, 64),
            (32, 8, 1, 4096, 128),
            (12, 12, 1, 1021, 64),
            (9, 3, 256, 256, 64),
            (8, 2, 1021, 1021, 128),
        ]:
            title = f"attention, {name}, {tokens} on {length} keys, {heads}/{key_heads} x {width}"
            yield Row(
                title, 1, partial(attention, name, name, heads, key_heads, tokens, length, width)
            )
    for cache in ("float8_e4m3fn", "q8_0"):
        title = f"attention, {cache} cache, 1 on 4096 keys, 32/8 x 128"
        yield Row(title, None, partial(attention, "float32", cache, 32, 8, 1, 4096, 128))
    for name in ("float32", "bfloat16"):
        for shape in ((9, 1, 64), (32, 512, 128)):
            yield Row(
                f"rope, {name}, {' x '.join(map(str, shape))}", 1, partial(rope, name, *shape)
            )
        yield Row(
            f"add_at, {name}, 4096 rows of 1024", 1, partial(add_at, name, (32000, 1024), 4096)
        )
    yield Row(
        "add_at, float32, 2^20 values into 1000", 1, partial(add_at, "float32", (1000,), 1 << 20)
    )
