"""Quantiles, histograms, closeness and the reductions that skip NaN, against NumPy."""

import numpy as np
import pytest
from array_samples import emulating
from numpy.testing import assert_allclose, assert_array_equal

import tensorcore as tc
from tensorcore._ops.reduce import chunks

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each format, and that of its mean.
MEANS = {
    "float64": "float64",
    "bfloat16": "bfloat16",
    "float8_e4m3fn": "float32",
    "int4": "float64",
}
FORMATS = emulating(MEANS, "bfloat16")
AXES = [None, 0, -1, (0, 2)]


def exact(x):
    return x.astype("float64").numpy()


def sample(dtype, nans=0.2):
    rng = np.random.default_rng(0)
    values = 2 * rng.standard_normal((4, 3, 6))
    if dtype != "int4":
        values[rng.random(values.shape) < nans] = values[1, 1] = np.nan
    x = tc.asarray(values).astype(dtype)
    return x, exact(x)


def assert_rounded(result, expected, dtype):
    assert result.dtype is tc.dtype(dtype)
    error = 1e-13 + (0 if "int" in str(dtype) else tc.finfo(dtype).eps / 2)
    assert_allclose(exact(result), np.float64(expected), error, 1e-15, strict=True)


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("chunk", emulating([1000, 5], "1000"))
def test_nan_reductions(dtype, chunk, monkeypatch):
    monkeypatch.setattr(chunks, "_chunk_size", lambda _: chunk)
    x, values = sample(dtype)
    for axis in AXES:
        for name in ("sum", "prod", "mean", "var", "std", "min", "max"):
            options = {"axis": axis, "keepdims": axis == 0}
            options |= {"correction": 1} if name == "var" else {}
            expected = getattr(np, f"nan{name}")(values, **options)
            result = getattr(tc, f"nan{name}")(x, **options)
            assert_rounded(result, expected, getattr(tc, name)(x).dtype)
    for axis in (None, 1):
        for name in ("nanargmin", "nanargmax", "nancumsum", "nancumprod"):
            if not (name == "nancumprod" and axis is None):
                result = getattr(tc, name)(x, axis=axis)
                assert_rounded(result, getattr(np, name)(values, axis=axis), result.dtype)


@pytest.mark.parametrize("chunk", [1, 100])
def test_nan_reductions_keep_to_the_range_of_float64(chunk, monkeypatch):
    monkeypatch.setattr(chunks, "_chunk_size", lambda source: chunk)
    for function, values, expected in [
        (tc.nanstd, [1e300, -1e300], 1e300),
        (tc.nanstd, [3e-300, 1e-300], 1e-300),
        (tc.nanvar, [2.0**53, 2.0**53 + 2], 1),
        (tc.nanvar, [0.1] * 3, 0),
        (tc.nanmean, [1.5e308] * 2, 1.5e308),
        (tc.nansum, [1e308, 1e308, -1e308], 1e308),
        (tc.nansum, [np.inf, 1], np.inf),
        (tc.nanprod, [1e300, 1e300, 1e-300], 1e300),
    ]:
        assert_allclose(function(tc.asarray([np.nan, *values], "float64")).item(), expected, 1e-15)
    laned = tc.asarray([[1, np.nan], [3, 2]], "bfloat16x2")
    assert tc.nanprod(laned).tolist() == [3, 2] and tc.nanvar(laned).tolist() == [1, 0]
    assert tc.nanprod(tc.asarray([1j, np.nan, 3])).item() == 3j


def test_nan_reductions_at_the_edges():
    x = tc.asarray([[np.nan, np.inf], [np.nan, np.nan]], "float16")
    assert tc.nanargmin(x[0]) == 1
    with tc.policy(overflow="saturate"):
        assert_array_equal(tc.nanmin(x, axis=1).numpy(), [np.inf, np.nan])
    with pytest.raises(ValueError, match="needs a value that is not NaN"):
        tc.nanargmax(x, axis=1)
    with pytest.raises(ValueError, match="length 0"):
        tc.nanmax(x[:0])
    assert tc.nansum(x[:0]) == 0 and tc.isnan(tc.nanmean(x[:0]))
    assert tc.nansum(tc.asarray([4, np.nan], "float8_e8m0fnu")) == 4
    assert tc.nanmean(tc.asarray([1j, np.nan, 3])).item() == 1.5 + 0.5j
    assert tc.nanmax(tc.asarray([[1, np.nan], [0, 2]], "bfloat16x2")).tolist() == [1, 2]
    assert tc.nansum(tc.quantize(tc.ones((3, 32)), "mxfp4"), axis=1).tolist() == [32] * 3


@pytest.mark.parametrize("dtype", FORMATS)
def test_quantiles(dtype):
    x, values = sample(dtype, 0.03)
    fractions = [[0, 0.25, 0.5], [0.62, 0.875, 1]]
    for axis, method in zip(
        [*AXES, 1], ["lower", "higher", "nearest", "midpoint", "linear"], strict=True
    ):
        for name in ("quantile", "nanquantile"):
            options = {"axis": axis, "method": method, "keepdims": axis == 0}
            expected = [getattr(np, name)(values, row, **options) for row in fractions]
            assert_rounded(getattr(tc, name)(x, fractions, **options), expected, MEANS[dtype])
        for name in ("median", "nanmedian"):
            expected = getattr(np, name)(values, axis=axis)
            assert_rounded(getattr(tc, name)(x, axis=axis), expected, MEANS[dtype])


def test_quantiles_at_the_edges():
    assert tc.median(tc.asarray([1.7e308, 1.6e308], "float64")).item() == pytest.approx(1.65e308)
    assert tc.quantile([1, np.inf, np.inf], [0, 0.25, 0.75]).tolist() == [1, np.inf, np.inf]
    assert tc.isnan(tc.median(tc.ones((2, 0)), axis=1)).tolist() == [True, True]
    assert tc.median(tc.ones((0, 2)), axis=1).shape == (0,) and tc.median(3) == 3
    assert tc.median(tc.asarray([[1, 7], [2, 3]], "int4x2")).tolist() == [1.5, 5]
    for q, method, message in [
        (1.5, "linear", "0 to 1"),
        (np.nan, "linear", "0 to 1"),
        (0, "", "one"),
    ]:
        with pytest.raises(ValueError, match=message):
            tc.quantile([1.0], q, method=method)


def test_bincount():
    numbers = np.random.default_rng(0).integers(8, size=3000)
    x = tc.asarray(numbers, "uint3")
    assert_array_equal(tc.bincount(x, minlength=10), np.bincount(numbers, None, 10), strict=True)
    weights = tc.asarray(numbers / 7, "bfloat16")
    assert_rounded(tc.bincount(x, weights), np.bincount(numbers, exact(weights)), "bfloat16")
    assert tc.bincount([], minlength=2).tolist() == [0, 0]
    for arguments, message in [
        (([-1],), "negative"),
        (([[1]],), "vector"),
        (([1], [1, 2]), "match"),
    ]:
        with pytest.raises(ValueError, match=message):
            tc.bincount(*arguments)


@pytest.mark.parametrize("dtype", FORMATS)
def test_histogram(dtype):
    x, values = sample(dtype)
    weights = np.arange(x.size, dtype=float).reshape(x.shape)
    for options in [
        {"bins": 4, "range": (-2, 2)},
        {"bins": [-np.inf, -1, 0.1, 0.1, 1]},
        {"bins": 3, "range": (-1, 4), "weights": weights},
        {"bins": [-1.0, 0, 3], "weights": weights, "density": True},
    ]:
        for ours, theirs in zip(
            tc.histogram(x, **options), np.histogram(values, **options), strict=True
        ):
            assert_allclose(ours.numpy(), theirs, 1e-14, strict=True)


def test_a_histogram_finds_its_range():
    for values in ([], [2.0], [1.0, 4.0, 2.5, 4.0]):
        for ours, theirs in zip(tc.histogram(values), np.histogram(values), strict=True):
            assert_array_equal(ours, theirs, strict=True)
    for arguments, message in [((), "finite"), ((0,), "needs a bin"), (([2, 1],), "rising order")]:
        with pytest.raises(ValueError, match=message):
            tc.histogram([1, np.nan], *arguments)


def test_closeness():
    values = np.array([0, 1e-9, 1, 1 + 9e-6, 1 + 2e-5, -1e308, 1e308, np.inf, -np.inf, np.nan])
    for options in ({}, {"equal_nan": True}, {"rtol": 0.5, "atol": 0}):
        expected = np.isclose(values[:, None], values, **options)
        assert_array_equal(tc.isclose(values[:, None], values, **options), expected)
    assert tc.allclose(tc.asarray([[1, 2]], "int4x2"), tc.asarray([[1, 2]], "float16x2")) is True
    assert tc.allclose(tc.asarray(0.1, "bfloat16"), 0.1) is False
    assert tc.allclose([], []) and tc.allclose(1j, [1j + 1e-9])
    assert not tc.allclose(tc.asarray(0, "uint8"), tc.asarray(255, "uint8"), atol=2)
