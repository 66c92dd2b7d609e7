"""Every way to ask for a size that no machine has raises MemoryError or ValueError."""

import tracemalloc

import numpy as np
import pytest

import tensorcore as tc

FORMATS = ("uint4", "bfloat16", "float64")
LENGTHS = (2**50, 2**56, 2**59 + 1, 2**61, 2**62, 2**63 - 1, 2**63, 2**64, 2**64 + 8, 10**400)
SHAPES = [(n,) for n in LENGTHS] + [(2**32, 2**32), (2**22,) * 3, (4,) * 32, (1,) * 33, (2, -2)]
RNG = tc.random.default_rng(0)


def spread(shape, dtype):
    """A view of one element."""
    return tc.broadcast_to(tc.ones((), dtype), shape)


OF_A_SHAPE = {
    "empty": tc.empty,
    "zeros": tc.zeros,
    "ones": tc.ones,
    "full": lambda shape, dtype: tc.full(shape, 1, dtype),
    "frombuffer": lambda shape, dtype: tc.frombuffer(bytes(8), dtype, shape=shape),
    "reshape": lambda shape, dtype: tc.reshape(tc.zeros(8, dtype), shape),
    "tile": lambda shape, dtype: tc.tile(tc.zeros(4, dtype), shape),
    "integers": lambda shape, dtype: RNG.integers(2, size=shape, dtype=dtype),
    "bernoulli": lambda shape, dtype: RNG.bernoulli(0.5, size=shape, dtype=dtype),
    "truncated_normal": lambda shape, dtype: RNG.truncated_normal(0, 1, shape),
    **{
        name: lambda shape, dtype, name=name: getattr(RNG, name)(size=shape)
        for name in ("uniform", "normal", "exponential", "random", "standard_normal")
    },
}
OF_A_LENGTH = {
    "arange": lambda n, dtype: tc.arange(n, dtype="float64"),
    "arange by a small step": lambda n, dtype: tc.arange(0, 1, 1 / min(n, 10**300), dtype=dtype),
    "linspace": lambda n, dtype: tc.linspace(0, 1, n, dtype=dtype),
    "eye": lambda n, dtype: tc.eye(n, dtype=dtype),
    "eye of one row": lambda n, dtype: tc.eye(1, n, dtype=dtype),
    "permutation": lambda n, dtype: RNG.permutation(n),
    "repeat": lambda n, dtype: tc.repeat(tc.zeros(4, dtype), n),
    "repeat each": lambda n, dtype: tc.repeat(tc.zeros(4, dtype), np.full(4, min(n, 2**63 - 1))),
    "asarray of a range": lambda n, dtype: tc.asarray(range(n), dtype),
    "product of nothing": lambda n, dtype: tc.zeros((n, 0), dtype) @ tc.zeros((0, 4), dtype),
    "sum of nothing": lambda n, dtype: tc.sum(tc.zeros((n, 0), dtype), axis=1),
}
OF_A_VIEW = {
    **{
        name: getattr(tc, name)
        for name in (
            *("empty_like", "zeros_like", "ones_like", "exp", "isnan", "logical_not", "softmax"),
            *("sort", "argsort", "unique_values", "tril", "diff", "nan_to_num"),
        )
    },
    "full_like": lambda x: tc.full_like(x, 1),
    "asarray": lambda x: tc.asarray(x, copy=True),
    "astype": lambda x: x.astype("int3"),
    "tobytes": lambda x: x.tobytes(),
    "tolist": lambda x: x.tolist(),
    "add": lambda x: x + x,
    "where": lambda x: tc.where(tc.asarray(True), x, x),
    "concat": lambda x: tc.concat([x] * 16),
    "stack": lambda x: tc.stack([x] * 16),
    "roll": lambda x: tc.roll(x, 1, axis=0),
    "take": lambda x: tc.take(x, tc.asarray([0, 1]), axis=1),
    "cumulative_sum": lambda x: tc.cumulative_sum(x, axis=0),
    "sum": lambda x: tc.sum(x, axis=1),
    "topk": lambda x: tc.topk(x, 1),
    "quantize": lambda x: tc.quantize(x, "mxfp4"),
    "quantize with a tensor scale": lambda x: tc.quantize(x, "nvfp4"),
    "matmul": lambda x: x @ x.T,
    "tensordot": lambda x: tc.tensordot(x, x, axes=0),
    "meshgrid": lambda x: tc.asarray(tc.meshgrid(x[:, 0], x[:, 1])[0], copy=True),
    "pairwise_distance": lambda x: tc.pairwise_distance(x, x),
    "knn": lambda x: tc.knn(x, x[:3], 2),
    "permutation": RNG.permutation,
}


def check_refusals(call, sizes):
    for dtype in FORMATS:
        for size in sizes:
            with pytest.raises((MemoryError, ValueError)):
                call(size, dtype)


@pytest.mark.parametrize("name", OF_A_SHAPE)
def test_shapes(name):
    check_refusals(OF_A_SHAPE[name], SHAPES)


@pytest.mark.parametrize("name", OF_A_LENGTH)
def test_lengths(name):
    check_refusals(OF_A_LENGTH[name], [n for n in LENGTHS if n < 2**63])
    for n in LENGTHS:
        # Where the length is also a value, it may be refused as one.
        with pytest.raises((MemoryError, ValueError, OverflowError, TypeError)):
            OF_A_LENGTH[name](n, "int8")


@pytest.mark.parametrize("name", OF_A_VIEW)
def test_results_of_vast_views(name):
    shapes = [(2**power, 4) for power in (50, 53, 55, 57)]
    check_refusals(lambda shape, dtype: OF_A_VIEW[name](spread(shape, dtype)), shapes)


@pytest.mark.parametrize("name", OF_A_VIEW)
def test_a_refusal_builds_nothing_large_first(name):
    """At this size a list of the chunks of work would fit in memory, though no result does."""
    view = spread((2**46, 4), "float64")
    tracemalloc.start()
    try:
        with pytest.raises((MemoryError, ValueError)):
            OF_A_VIEW[name](view)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 32 << 20 or peak >= 2**46  # NumPy 2.4 counts the block that it was refused
