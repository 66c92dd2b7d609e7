"""Samples and ranges on a GPU have the CPU's bits, and move a generator as far."""

import numpy as np
import pytest

import tensorcore as tc
from tensorcore._backend.cuda.random import generators
from tensorcore._backend.cuda.runtime import memory
from tensorcore.random import default_rng

INF = float("inf")
CALLS = [
    ("uniform", -1.3, 3),
    ("normal", 1, 2),
    ("exponential", 2),
    ("truncated_normal", -2, 2),
    ("truncated_normal", 0.9, 1.2),
    ("truncated_normal", -INF, -1),
    ("bernoulli", 0.3),
    ("integers", -2, 3),
]
each_call = pytest.mark.parametrize("call", CALLS, ids=str)


def check(gpu, name, *parameters, size=None, dtype=None, seed=1):
    ours, theirs = default_rng(seed), default_rng(seed)
    found = getattr(ours, name)(*parameters, size=size, dtype=dtype, device=gpu)
    expected = getattr(theirs, name)(*parameters, size=size, dtype=dtype)
    assert (found.device, found.dtype, found.shape) == (gpu, expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()
    assert ours.__getstate__() == theirs.__getstate__()
    return expected


@each_call
@pytest.mark.parametrize(
    "dtype", ["f64", "f32", "bf16", "e4m3fn", "float6_e2m3fn", "int3", "int32", "int64", "e2m1fnx3"]
)
def test_each_sampler(gpu, call, dtype):
    for size in (), (3, 0), 2500:
        check(gpu, *call, size=size, dtype=dtype)


@each_call
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_parameters_that_broadcast(gpu, call, dtype):
    name, first, *rest = call
    check(gpu, name, np.full((7, 1), first), *rest, size=(7, 301), dtype=dtype)


def test_every_shape_of_proposal_in_one_tile(gpu):
    low = np.linspace(-3, 3, 1500, dtype="float32")
    check(gpu, "truncated_normal", low, low + np.array([[0.1], [3]]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_far_tail_draws_again(gpu, dtype):
    assert check(gpu, "exponential", 1, size=200_000, dtype=dtype).numpy().max() > 16 * np.log(2)


def test_words_that_are_drawn_again(gpu):
    check(gpu, "integers", 0, 2**24 - 100_000, size=9999)
    check(gpu, "integers", 0, 3 << 62, size=999, dtype="uint64")
    check(gpu, "integers", -(2**63), 2**63, size=999)
    word = default_rng(1).integers(0, 2**64, 999, "uint64").numpy() >> 32
    assert 0 < check(gpu, "bernoulli", (word + 0.5) / 2**32).numpy().mean() < 1


def test_a_block_that_takes_several_tiles(gpu, monkeypatch):
    monkeypatch.setattr(generators, "MAX_BLOCKS", 2)
    check(gpu, "normal", size=5001, dtype="float4_e2m1fn")


@each_call
def test_numbers_are_checked_without_waiting(gpu, call, monkeypatch):
    monkeypatch.delattr(memory, "copy_bytes")
    name, *parameters = call
    rng = default_rng(0)
    getattr(rng, name)(*parameters, 9, device=gpu)
    state = rng.__getstate__()
    with pytest.raises(ValueError, match=name):
        getattr(rng, name)(*[-1] * len(parameters), 9, device=gpu)
    assert rng.__getstate__() == state


@each_call
def test_one_bad_parameter_in_an_array_is_refused(gpu, call):
    name, *parameters = call
    last = np.where(np.arange(3000) == 2222, -3 if name == "integers" else np.nan, parameters.pop())
    with pytest.raises(ValueError, match=f"{name} needs"):
        getattr(default_rng(0), name)(*parameters, last, device=gpu)


def test_samples_go_where_their_parameters_are(gpu):
    rng, there, here = default_rng(0), tc.asarray([1, 2], device=gpu), tc.asarray([3, 4])
    for samples in rng.normal(there, [1]), rng.integers(there[0], 9), rng.permutation(there):
        assert samples.device is gpu
    assert rng.uniform(there, 9, device="cpu").device is here.device
    with pytest.raises(ValueError, match=r"cuda.*cpu"):
        rng.uniform(there, here)


def test_module_functions_use_the_stream_of_their_device(gpu):
    with tc.Stream(), tc.Stream(gpu):
        tc.random.seed(1, device="cpu"), tc.random.seed(2, device=gpu)
        for device, seed in ("cpu", 1), (gpu, 2):
            samples = tc.random.uniform(size=9, device=device)
            assert samples.tolist() == default_rng(seed).uniform(size=9, device="cpu").tolist()


def test_permutations(gpu):
    for dtype in "int64", "uint7x2":
        found = default_rng(0).permutation(99, dtype=dtype, device=gpu)
        assert found.device is gpu
        assert found.tobytes() == default_rng(0).permutation(99, dtype=dtype).tobytes()


@pytest.mark.parametrize("dtype", ["f64", "f32", "bf16", "float6_e3m2fn", "int64", "complex64"])
def test_ranges(gpu, dtype):
    for make in (
        lambda **where: tc.arange(-3.3, 900, 0.7, **where),
        lambda **where: tc.arange(2**60 + 2**36 + 1, 0, -(2**50), **where),
        lambda **where: tc.linspace(0.1, -1e300, 1001, **where),
        lambda **where: tc.linspace(-0.0, 7, 333, endpoint=False, **where),
    ):
        found = make(dtype=dtype, device=gpu)
        assert found.device is gpu and found.tobytes() == make(dtype=dtype).tobytes()
