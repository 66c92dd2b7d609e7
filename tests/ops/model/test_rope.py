"""Rotary embeddings, against products of complex numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorcore as tc


def exact(x):
    return x.astype("float64").numpy()


def oracle(x, positions, base=10000.0, interleaved=False):
    half = x.shape[-1] // 2
    first, second = np.s_[..., ::2], np.s_[..., 1::2]
    if not interleaved:
        first, second = np.s_[..., :half], np.s_[..., half:]
    angles = np.asarray(positions, float)[..., None] * base ** (-np.arange(half) / half)
    turned, out = (x[first] + 1j * x[second]) * np.exp(1j * angles), np.empty_like(x)
    out[first], out[second] = turned.real, turned.imag
    return out


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("shape", "places"),
    [
        ((2,), ()),
        ((3, 5, 6), (5,)),
        ((2, 3, 5, 64), (2, 1, 5)),
        ((5, 3, 34), (5, 1)),
        ((3, 1, 8), (1,)),
        pytest.param((9, 150, 128), (150,), marks=pytest.mark.large),
        pytest.param((2, 4100), (2,), marks=pytest.mark.large),
    ],
)
def test_shapes_and_late_positions(shape, places, interleaved):
    rng = np.random.default_rng(0)
    values, positions = rng.standard_normal(shape), rng.integers(-5, 10**6, places)
    for dtype, error in [("float32", 1e-6), ("float64", 2e-9)]:
        for x in (tc.asarray(values, dtype), tc.asarray(values.T.copy(), dtype).T):
            result = tc.rope(x, positions, base=5e5, interleaved=interleaved)
            assert result.dtype is x.dtype
            assert_allclose(exact(result), oracle(exact(x), positions, 5e5, interleaved), 0, error)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn", "float6_e2m3fn"])
def test_narrow_formats_round_once_by_the_policy(dtype):
    x = tc.asarray(np.random.default_rng(1).standard_normal((3, 7, 10)), dtype)
    wide = tc.rope(x.astype("float32"), range(7))
    for rounding in ("nearest_even", "down"):
        with tc.policy(rounding=rounding):
            assert tc.rope(x, range(7)).tobytes() == wide.astype(dtype).tobytes()


def test_integers_lanes_and_quantized_values():
    values = np.random.default_rng(2).integers(-7, 8, (3, 32, 2))
    x, places = values[..., 0], [0.5, 300, 7]
    q = tc.quantize(tc.asarray(x, "float32"), "mxfp4", axis=0)
    with tc.policy(float_dtype="float8_e5m2", int_dtype="int4"):
        assert_allclose(tc.rope(tc.asarray(x, "int4"), places), oracle(1.0 * x, places), 0, 2e-6)
        assert_allclose(tc.rope(q, places), oracle(exact(q.dequantize()), places), 0, 2e-6)
    laned = tc.rope(tc.asarray(values, "float32x2"), places).numpy()
    for lane in range(2):
        assert_allclose(laned[..., lane], oracle(1.0 * values[..., lane], places), 0, 2e-6)


def test_empty_axes_and_bad_arguments():
    assert tc.rope(tc.ones((0, 4)), []).shape == (0, 4)
    assert tc.rope(tc.ones((2, 0)), [0, 1]).shape == (2, 0)
    x = tc.ones((3, 4))
    for call, error, message in [
        (lambda: tc.rope(x[:, :3], 0), ValueError, "even length"),
        (lambda: tc.rope(x, [0, 1]), ValueError, "do not broadcast"),
        (lambda: tc.rope(x, [[0, 1, 2]] * 2), ValueError, "do not broadcast"),
        (lambda: tc.rope(x, 0, base=0), ValueError, "positive"),
        (lambda: tc.rope(x, x[:, 0] > 0), TypeError, "positions are"),
        (lambda: tc.rope(x.astype("complex64"), 0), TypeError, "real values"),
    ]:
        with pytest.raises(error, match=message):
            call()
