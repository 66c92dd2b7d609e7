"""Sums in and out of the cache, and the other reductions along long, short and slow axes."""

from collections.abc import Iterator
from functools import partial

import jax
import numkong
import numpy
import scipy.special
import torch

import tensorcore as tc
from bench import peaks, peers
from bench.harness import Contest, Row

FP8 = "float8_e4m3fn"
SUM_TARGETS = {"float32": 0.9, "bfloat16": 1, "float16": None, FP8: 1}
# Shape and axis.
LAYOUTS = [((1021, 1031), 1), ((1021, 1031), 0), ((350_000, 3), 1), ((350_000, 3), 0)]
# NumPy's function and torch's.
ALONG_AXES = {
    "sum": (numpy.sum, torch.sum),
    "max": (numpy.max, torch.amax),
    "argmax": (numpy.argmax, torch.argmax),
    "var": (numpy.var, partial(torch.var, correction=0)),
    "cumulative_sum": (numpy.cumsum, torch.cumsum),
    "softmax": (scipy.special.softmax, torch.softmax),
}


def whole_sum(name: str, size: int) -> Contest:
    """NumPy is a peer only in float32: ml_dtypes adds in the narrow format, which stalls."""
    values = peers.normal(size, name)
    wide = "float32" if name == FP8 else name
    calls = {
        "JAX": peers.jitted(lambda x: jax.numpy.sum(x.astype(wide)), peers.to_jax(values)),
        "NumKong": partial(numkong.sum, peers.to_numkong(values)),
    }
    if name != FP8:
        calls["torch"] = peers.to_torch(values).sum
    if name == "float32":
        calls["NumPy"] = values.sum
    ours = partial(tc.sum, peers.to_tensorcore(values))
    expected = values.astype(numpy.float64).sum()
    assert abs(float(ours()) - expected) <= abs(expected) * tc.finfo(wide).eps + size * 1e-9
    for peer, call in calls.items():
        assert abs(float(call()) - expected) < 0.02 * size**0.5, peer
    # Smaller arrays stay in the caches.
    limits = peaks.limits(size, values.nbytes) if values.nbytes >= 1 << 26 else {}
    return Contest(ours, calls, size, limits=limits)


def along_axis(function: str, shape: tuple[int, ...], axis: int) -> Contest:
    values = peers.normal(shape)
    in_numpy, in_torch = ALONG_AXES[function]
    ours = partial(getattr(tc, function), peers.to_tensorcore(values), axis=axis)
    calls = {
        "NumPy": partial(in_numpy, values, axis=axis),
        "torch": partial(in_torch, peers.to_torch(values), axis),
    }
    expected = in_numpy(values.astype(numpy.float64), axis=axis)
    assert numpy.allclose(ours().numpy(), expected, rtol=1e-5, atol=1e-4)
    for peer, call in calls.items():
        assert numpy.allclose(numpy.asarray(call()), expected, rtol=1e-2, atol=0.1), peer
    return Contest(ours, calls, values.size)


def rows() -> Iterator[Row]:
    for name, target in SUM_TARGETS.items():
        for label, size in [("2^18", 1 << 18), ("2^18 + 37", (1 << 18) + 37), ("2^25", 1 << 25)]:
            yield Row(f"sum of {name}, {label}", target, partial(whole_sum, name, size))
    for function in ALONG_AXES:
        for shape, axis in LAYOUTS:
            label = f"{function} along axis {axis} of {shape[0]} x {shape[1]}"
            yield Row(label, None, partial(along_axis, function, shape, axis))
