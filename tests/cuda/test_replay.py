"""A repeated call is replayed from its recording, and never from that of another call."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import cupy_double
import numpy
import pytest

import tensorcore as tc
from tensorcore._backend.cuda.runtime import driver, recording

DTYPES = ["float32", "bfloat16", "float8_e4m3fn", "int4", "int8"]
# Most differ from another only in where they start, or in their strides.
VIEWS = [
    *(lambda x, start=start: x[start : start + 24] for start in (0, 1, 2, 4, 32, 33)),
    lambda x: x[:48:2],
    lambda x: x[47:23:-1],
    lambda x: x[:24].reshape(4, 6),
    lambda x: x[:24].reshape(6, 4).T,
    lambda x: x[:32].reshape(4, 8)[:, :6],
]


@pytest.fixture
def planned(monkeypatch):
    """A list that grows each time that a call is planned."""
    made, recorder = [], recording.Recorder.__init__
    monkeypatch.setattr(
        recording.Recorder, "__init__", lambda *given: made.append(1) or recorder(*given)
    )
    return made


def small_integers(seed, dtype, device, size=64):
    values = numpy.random.default_rng(seed).integers(-3, 4, size)
    return tc.asarray(values, dtype, device="cpu").to_device(device)


def test_calls_that_differ_in_one_thing_match_the_cpu(gpu, planned):
    calls = [
        lambda x, y, number: x + y,
        lambda x, y, number: x + x,
        lambda x, y, number: x - y,
        lambda x, y, number: x * number,
        lambda x, y, number: number - x,
        lambda x, y, number: tc.add(x, y, out=x),
        lambda x, y, number: x.astype("int2", overflow="saturate"),
        lambda x, y, number: x.astype("int2"),
        lambda x, y, number: tc.full_like(x, number),
        lambda x, y, number: tc.sum(x, axis=0),
        lambda x, y, number: tc.sum(x, axis=-1),
    ]
    cases = random.Random(0).sample(list(itertools.product(calls, DTYPES, VIEWS)), 300)
    for lap in range(2):
        for seed, (call, dtype, view) in enumerate(cases, 1000 * lap):
            there, here = (
                call(*(view(small_integers(seed + i, dtype, on)) for i in (0, 1)), seed % 5 - 2)
                for on in (gpu, "cpu")
            )
            assert there.tolist() == here.tolist(), seed
        assert bool(planned) == (lap == 0)
        planned.clear()


def test_the_policy_and_the_random_bits_are_each_calls_own(gpu):
    values = numpy.linspace(-500, 500, 99, dtype="float32")
    there, here = (tc.asarray(values, device=device) for device in (gpu, "cpu"))
    modes = itertools.product(["nearest_even", "up", "stochastic"], ["native", "saturate"])
    for seed, (rounding, overflow) in enumerate(2 * list(modes)):
        with tc.policy(rounding=rounding, overflow=overflow):
            casts = [x.astype("e4m3fn", rng=tc.random.default_rng(seed)) for x in (there, here)]
        assert casts[0].tobytes() == casts[1].tobytes()


def test_a_reductions_divisor_and_buffers_are_each_calls_own(gpu, planned):
    for seed, correction in enumerate([0, 1, 0, 1]):
        there, here = (small_integers(seed, "float32", on, 70_000) for on in (gpu, "cpu"))
        expected = tc.var(here, correction=correction).item()
        assert tc.var(there, correction=correction).item() == pytest.approx(expected, rel=2e-6)
    assert len(planned) == 2


def test_a_fill_is_one_launch_by_its_devices_policy(gpu, record):
    with tc.Stream(gpu, rounding="up") as stream:
        record.clear()
        x = tc.full(9, 1.01, "float8_e4m3fn", device=gpu)
        assert [work for work in record.of(stream) if work != "record"] == ["allocate", "launch"]
        assert x.tolist() == [1.125] * 9
    with tc.Stream("cpu", rounding="up"):
        assert tc.full(9, 1.01, "float8_e4m3fn", device=gpu).tolist() == [1] * 9


def test_a_launch_keeps_its_arguments_while_another_thread_repeats_it(gpu, record, monkeypatch):
    x, launch, others = tc.ones(8, device=gpu), cupy_double.runtime.RawKernel.__call__, []
    x * 2

    def interrupted(*arguments):
        monkeypatch.setattr(cupy_double.runtime.RawKernel, "__call__", launch)
        with ThreadPoolExecutor(1) as pool:
            others.append(pool.submit(lambda: x * 5).result())
        launch(*arguments)

    monkeypatch.setattr(cupy_double.runtime.RawKernel, "__call__", interrupted)
    assert ((x * 3).tolist(), others[0].tolist()) == ([3] * 8, [5] * 8)


def test_recordings_are_bounded_and_hold_no_memory(gpu):
    before = tc.memory_stats(gpu)["allocated_bytes"]
    for size in range(1, 1100):
        tc.ones(size, "int8", device=gpu)
    assert 0 < len(driver.gpu(gpu).recordings) <= 1024
    assert tc.memory_stats(gpu)["allocated_bytes"] <= before
