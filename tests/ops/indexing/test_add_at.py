"""`add_at`, `put_along_axis` and `one_hot`, against NumPy."""

import numpy as np
import pytest
from array_samples import emulating, random_shape
from numpy.testing import assert_array_equal

import tensorcore as tc

FORMATS = ["float32", "bfloat16", "float6_e3m2fn", "float64", "int3", "uint64", "bool", "complex64"]


@pytest.mark.parametrize("dtype", emulating(FORMATS, "bfloat16", "int3", "complex64"))
def test_sums_round_once(dtype):
    rng = np.random.default_rng(0)
    wide = {"int3": "int64", "uint64": "int64", "bool": "bool", "complex64": "complex128"}
    wide = wide.get(dtype, "float64")
    for _ in range(25):
        shape = random_shape(rng, rng.integers(1, 4), shortest=1)
        axis = int(rng.integers(len(shape)))
        indices = rng.integers(-shape[axis], shape[axis], random_shape(rng, rng.integers(3)))
        start = (3 * rng.standard_normal(shape[::-1])).astype(wide)
        target = tc.asarray(start).astype(dtype).T
        expected = target.astype(wide).numpy().copy()
        values = 3 * rng.standard_normal(expected.take(indices, axis).shape[rng.integers(2) :])
        values = np.asarray(values * (1 + 2j) if "complex" in wide else values).astype(wide)
        spread = np.broadcast_to(values, expected.take(indices, axis).shape)
        np.add.at(expected, (slice(None),) * axis + (indices,), spread)
        assert tc.add_at(target, indices, values, axis=axis) is None
        assert target.tobytes() == tc.asarray(expected).astype(dtype).tobytes()


@pytest.mark.large
@pytest.mark.parametrize(
    ("rows", "width", "entries"), [(50, 1, 9000), (70000, 1, 900), (40, 33, 900), (30, 2100, 400)]
)
def test_long_runs_at_any_thread_count(rows, width, entries):
    rng = np.random.default_rng(1)
    indices = np.minimum(rng.zipf(1.3, entries), rows - 1)
    values = tc.asarray(rng.standard_normal((entries, width)), "bfloat16")
    expected = np.ones((rows, width))
    np.add.at(expected, indices, values.astype("float64").numpy())
    for threads in (1, 3):
        target = tc.ones((rows, width), "float32")
        tc.policy(threads=threads)(tc.add_at)(target, indices, values)
        assert_array_equal(target, expected.astype("float32"))


def test_small_values_are_not_lost():
    target = tc.full(2, 256, dtype="bfloat16")
    tc.add_at(target, [0] * 512, 0.25)
    assert target.tolist() == [384, 256]
    with tc.policy(rounding="up"):
        tc.add_at(target, [1, 1], 2.0**-20)
    assert target.tolist() == [384, 258]


def test_lanes_and_values_that_overlap_the_target():
    laned = tc.asarray([[1, 2], [3, 4]], "int4x2")
    tc.add_at(laned, [0, 0], tc.asarray([1, 2]))
    tc.add_at(laned, [1], laned[:1])
    assert laned.tolist() == [[4, 5], [7, -7]]
    x = tc.arange(4)
    tc.add_at(x, x[::-1], x)
    assert x.tolist() == [3] * 4


@pytest.mark.large
def test_many_indices_may_be_a_view_negative_outside_or_the_target():
    indices = np.arange(70_003) % 7
    for chosen in (np.s_[3:], np.s_[::-1]):
        for shift in (0, 2):
            totals = tc.zeros(7)
            tc.add_at(totals, tc.asarray(indices - shift)[chosen], 1)
            assert totals.tolist() == np.bincount((indices[chosen] - shift) % 7).tolist()
    with pytest.raises(IndexError, match="index 6 is outside"):
        tc.add_at(tc.zeros(6), indices, 1)
    x = tc.asarray(indices.copy())
    tc.add_at(x, x, 1)
    assert_array_equal(x, indices + np.bincount(indices, minlength=indices.size))


def test_a_refused_call_changes_nothing():
    x, halves = tc.zeros(3, "int32"), tc.zeros(2, "float16")
    for call, error, message in [
        (lambda: tc.add_at(x, [0, 3], 1), IndexError, "index 3 is outside axis 0"),
        (lambda: tc.add_at(x, [0], 0.5), TypeError, "cannot add float64 to int32"),
        (lambda: tc.add_at(x, [0], [0.5]), TypeError, "cannot add float64 to int32"),
        (lambda: tc.add_at(x, [0.0], 1), TypeError, "must be integers"),
        (lambda: tc.add_at(x, [0, 1], [1, 2, 3]), ValueError, "broadcast"),
        (lambda: tc.add_at([0], [0], 1), TypeError, "writes into a Tensor, not list"),
        (lambda: tc.add_at(tc.broadcast_to(x, (2, 3)), [0], 1), ValueError, "read-only"),
        (lambda: tc.put_along_axis(x, [0, 3], 1), IndexError, "index 3 is outside"),
        (lambda: tc.put_along_axis(np.zeros(3), [0], 1), TypeError, "writes into a Tensor"),
    ]:
        with pytest.raises(error, match=message):
            call()
    with tc.policy(overflow="raise"), pytest.raises(OverflowError):
        tc.add_at(halves, [0, 1, 1], [1, 60000, 60000])
    assert x.tolist() == [0] * 3 and halves.tolist() == [0, 0]


def test_put_along_axis():
    rng = np.random.default_rng(2)
    for axis in (0, 1, -1):
        expected = rng.integers(-8, 8, (3, 4, 5))
        x, indices = tc.asarray(expected, "int4"), rng.integers(-3, 3, (3, 4, 5)).take([0, 1], axis)
        values = rng.integers(-8, 8, indices.shape)
        tc.put_along_axis(x, indices, values, axis)
        np.put_along_axis(expected, indices, values, axis)
        assert x.tolist() == expected.tolist()


def test_one_hot():
    indices = np.array([[2, 0], [1, 2]])
    assert_array_equal(tc.one_hot(indices), np.eye(3, dtype=int)[indices], strict=True)
    narrow = tc.one_hot(tc.asarray(indices, "uint2"), 5, dtype="float4_e2m1fn")
    assert narrow.tolist() == np.eye(5)[indices].tolist()
    assert tc.one_hot(1).tolist() == [0, 1] and tc.one_hot([], 3).shape == (0, 3)
    for arguments, message in [(([3], 3), "num_classes of 4 or more"), (([-1], 3), "negative")]:
        with pytest.raises(ValueError, match=message):
            tc.one_hot(*arguments)
    with pytest.raises(OverflowError, match="every integer from 0 to 1"):
        tc.one_hot([0], dtype="float8_e8m0fnu")
