"""`tc.fft`, against the transform's matrix and against NumPy in 64 bits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorcore as tc

VALUES = np.random.default_rng(0).integers(-4, 5, (3, 4, 5))
ONE_AXIS = [{}, {"n": 7, "axis": 0, "norm": "ortho"}, {"n": 2, "axis": -2, "norm": "forward"}]
MANY_AXES = [{}, {"axes": (2, 0), "norm": "ortho"}, {"s": (-1, 6), "axes": (0, -2)}]


def test_the_definition():
    matrix = np.exp(-2j * np.pi * np.outer(range(5), range(5)) / 5)
    assert_allclose(tc.fft.fft(tc.asarray(VALUES, "float64")).numpy(), VALUES @ matrix, atol=1e-13)


@pytest.mark.parametrize(
    "name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fftn", "ifftn", "rfftn", "irfftn"]
)
def test_transforms(name):
    values = VALUES if name in ("rfft", "rfftn", "ihfft") else VALUES + 1j * VALUES[::-1]
    x = tc.asarray(values, "complex64" if values.dtype == complex else "int4")
    for options in MANY_AXES if name.endswith("n") else ONE_AXIS:
        result, expected = (
            getattr(tc.fft, name)(x, **options),
            getattr(np.fft, name)(values, **options),
        )
        assert result.dtype is (tc.complex64 if expected.dtype == complex else tc.float32)
        assert result.shape == expected.shape
        assert_allclose(result.numpy(), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("given", "spectrum", "signal"),
    [
        ("bfloat16", "complex64", "bfloat16"),
        ("float8_e4m3fn", "complex64", "float32"),
        ("int32", "complex128", "float64"),
        ("complex32", "complex32", "float16"),
    ],
)
def test_formats(given, spectrum, signal):
    x = tc.asarray([1, 2, 3, 4], given)
    assert (tc.fft.fft(x).dtype.name, tc.fft.irfft(x).dtype.name) == (spectrum, signal)
    assert tc.fft.fft(x).tolist() == [10, -2 + 2j, -2, -2 - 2j]


def test_lanes_and_empty_batches():
    laned = tc.fft.fftn(tc.asarray(VALUES, "float32x5"))
    assert_allclose(laned.numpy(), np.fft.fftn(VALUES, axes=(0, 1)), atol=1e-5)
    assert tc.fft.rfft(tc.ones((0, 4))).shape == (0, 3)


def test_frequencies_and_shifts():
    for name in ("fftfreq", "rfftfreq"):
        expected = getattr(np.fft, name)(5, 0.1).astype("float32")
        assert_array_equal(getattr(tc.fft, name)(5, d=0.1), expected, strict=True)
    for name in ("fftshift", "ifftshift"):
        for axes in (None, 0, (1, -1)):
            result = getattr(tc.fft, name)(tc.asarray(VALUES, "int4"), axes=axes)
            assert result.tolist() == getattr(np.fft, name)(VALUES, axes).tolist()


def test_bad_arguments():
    x = tc.ones((2, 2))
    for call, error, message in [
        (lambda: tc.fft.fft(x[:, :0]), ValueError, "lengths of 1 or more"),
        (lambda: tc.fft.irfft(x[:, :1]), ValueError, "lengths of 1 or more"),
        (lambda: tc.fft.fft(x, norm="none"), ValueError, "norm is one of"),
        (lambda: tc.fft.rfft(x * 1j), TypeError, "real values"),
        (lambda: tc.fft.fftn(x, s=(2,), axes=(0, 1)), ValueError, "do not match"),
        (lambda: tc.fft.fftfreq(4, dtype="int8"), TypeError, "float format"),
        (lambda: tc.fft.fftfreq(0), ValueError, "positive n"),
    ]:
        with pytest.raises(error, match=message):
            call()
