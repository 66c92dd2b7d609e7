"""Fused functions, beside `jax.jit` and torch's own kernels; and what a small call costs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy
import torch

import tensorcore as tc
from bench import peers
from bench.harness import Call, Contest, Row

SHAPES = {"": (4096, 1024), ", odd": (4099, 1001)}
RATE, EPS = 1e-3, 1e-8


def adam_step(xp: Any, p: Any, g: Any, m: Any, v: Any) -> Any:
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return p - RATE * m / (xp.sqrt(v) + EPS), m, v


def layer_norm_steps(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return (
        centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5) * weight + bias
    )


def checked(ours: Call, calls: dict[str, Call], expected: Any, format: str) -> Contest:
    """A peer may round each step to the format, so it is allowed more."""
    for name, call in {"ours": ours, **calls}.items():
        result = call()
        result = peers.to_float32(result[0] if isinstance(result, tuple | list) else result)
        tolerance = tc.finfo(format).eps * (8 if format == "float32" or name != "ours" else 1)
        numpy.testing.assert_allclose(result[:64], expected, tolerance, 4 * tolerance, err_msg=name)
    return Contest(ours, calls, result.size)


def first_rows(inputs: list[Any]) -> list[Any]:
    return [(x[:64] if x.ndim > 1 else x).astype(numpy.float64) for x in inputs]


def adam_inputs(format: str, shape: tuple[int, int]) -> list[Any]:
    p, g, m, v = (peers.normal(shape, format, seed) for seed in range(4))
    return [p, g, m, v * v]


def adam(format: str, shape: tuple[int, int]) -> Contest:
    """Each side allocates its three results."""
    inputs = adam_inputs(format, shape)
    ours = partial(tc.fuse(partial(adam_step, tc)), *map(peers.to_tensorcore, inputs))
    calls = {
        "JAX": peers.jitted(partial(adam_step, jax.numpy), *map(peers.to_jax, inputs)),
        "torch": partial(adam_step, torch, *map(peers.to_torch, inputs)),
    }
    return checked(ours, calls, adam_step(numpy, *first_rows(inputs))[0], format)


def adam_in_place(format: str, shape: tuple[int, int]) -> Contest:
    """JAX reuses its arguments' memory. torch's step count is so high that it corrects no bias."""
    inputs = adam_inputs(format, shape)
    p, g, m, v = map(peers.to_tensorcore, inputs)
    ours = partial(tc.fuse(partial(adam_step, tc)), p, g, m, v, out=(p, m, v))
    state = list(map(peers.to_jax, inputs))
    donating = jax.jit(partial(adam_step, jax.numpy), donate_argnums=(0, 2, 3))

    def with_jax() -> Any:
        state[0], state[2], state[3] = jax.block_until_ready(donating(*state))
        return state[0]

    tensors = [[peers.to_torch(x)] for x in inputs]
    options = {"lr": RATE, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "eps": EPS}

    def with_torch() -> Any:
        torch._fused_adam_(
            *tensors, [], [torch.tensor(1e6)], **options, amsgrad=False, maximize=False
        )
        return tensors[0]

    calls = {"JAX": with_jax, "torch": with_torch}
    return checked(ours, calls, adam_step(numpy, *first_rows(inputs))[0], format)


def gate(format: str, shape: tuple[int, int]) -> Contest:
    inputs = [peers.normal(shape, format, seed) for seed in range(2)]
    ours = partial(tc.fuse(lambda a, b: tc.silu(a) * b), *map(peers.to_tensorcore, inputs))
    a, b = map(peers.to_torch, inputs)
    calls = {
        "JAX": peers.jitted(lambda a, b: jax.nn.silu(a) * b, *map(peers.to_jax, inputs)),
        "torch": lambda: torch.nn.functional.silu(a).mul_(b),
    }
    x, y = first_rows(inputs)
    return checked(ours, calls, x / (1 + numpy.exp(-x)) * y, format)


def layer_norm(function: Callable[..., Any], format: str, shape: tuple[int, int]) -> Contest:
    inputs = [peers.normal(size, format, seed) for seed, size in enumerate([shape, *shape[1:] * 2])]
    x, *parameters = map(peers.to_torch, inputs)
    calls = {
        "JAX": peers.jitted(partial(layer_norm_steps, jax.numpy), *map(peers.to_jax, inputs)),
        "torch": partial(torch.nn.functional.layer_norm, x, shape[1:], *parameters),
    }
    ours = partial(function, *map(peers.to_tensorcore, inputs))
    return checked(ours, calls, layer_norm_steps(numpy, *first_rows(inputs)), format)


def rms_norm(format: str, shape: tuple[int, int]) -> Contest:
    def steps(xp: Any, x: Any, weight: Any) -> Any:
        return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5) * weight

    inputs = [peers.normal(shape, format), peers.normal(shape[1], format, 1)]
    x, weight = map(peers.to_torch, inputs)
    calls = {
        "JAX": peers.jitted(partial(steps, jax.numpy), *map(peers.to_jax, inputs)),
        "torch": partial(torch.nn.functional.rms_norm, x, shape[1:], weight, 1e-5),
    }
    ours = partial(tc.rms_norm, *map(peers.to_tensorcore, inputs))
    return checked(ours, calls, steps(numpy, *first_rows(inputs)), format)


def log_softmax(format: str, shape: tuple[int, int]) -> Contest:
    values = peers.normal(shape, format)
    calls = {
        "JAX": peers.jitted(jax.nn.log_softmax, peers.to_jax(values)),
        "torch": partial(torch.log_softmax, peers.to_torch(values), -1),
    }
    (x,) = first_rows([values])
    expected = x - numpy.log(numpy.exp(x).sum(-1, keepdims=True))
    return checked(partial(tc.log_softmax, peers.to_tensorcore(values)), calls, expected, format)


def small(function: Callable[..., Any], arity: int) -> Contest:
    inputs = [tc.asarray(peers.normal(8, seed=seed) ** 2) for seed in range(arity)]
    ours, plain = partial(tc.fuse(function), *inputs), partial(function, *inputs)
    assert repr(ours()) == repr(plain())
    return Contest(ours, {"unfused": plain})


def rows() -> Iterator[Row]:
    contests = [
        ("Adam step", 1.2, adam),
        ("Adam step in place", None, adam_in_place),
        ("silu(a) * b", 1.2, gate),
        ("layer_norm", 1, partial(layer_norm, tc.layer_norm)),
        ("a user's layer norm", None, partial(layer_norm, tc.fuse(partial(layer_norm_steps, tc)))),
        ("rms_norm", None, rms_norm),
        ("log_softmax", None, log_softmax),
    ]
    for name, target, contest in contests:
        for format in ("float32", "bfloat16"):
            for suffix, shape in SHAPES.items():
                if target or not suffix:
                    yield Row(f"{format} {name}{suffix}", target, partial(contest, format, shape))
    yield Row("Adam step of 8 values", 1, partial(small, partial(adam_step, tc), 4))
    yield Row("silu(a) * b of 8 values", 1, partial(small, lambda a, b: tc.silu(a) * b, 2))
    yield Row("a layer norm of 8 values", 1, partial(small, partial(layer_norm_steps, tc), 3))
