"""Reductions of one run at a time, at each length where their loops change step."""

import numpy
import pytest

import tensorcore as tc

LENGTHS = [31, 32, 33, 47, 48, 80, 127, 128, 129, 143, 241, 255, 1000, 65535, 65537]
LENGTHS = [n if n < 100 else pytest.param(n, marks=pytest.mark.large) for n in LENGTHS]


def rows_of(length, count=3):
    return numpy.random.default_rng(length).normal(0, 3, (count, length)).astype("float32")


@pytest.mark.parametrize("length", LENGTHS)
def test_each_value_is_added_once(length):
    values = numpy.rint(rows_of(length) * 100)
    assert tc.sum(values, axis=1).tolist() == values.sum(1, dtype="float64").tolist()
    assert tc.sum(values[0, ::-1]).item() == values[0].sum(dtype="float64")
    assert numpy.signbit(tc.sum(tc.full(length, -0.0)).item())
    large = numpy.zeros(length, "float32")
    large[[0, 16, -1]] = 3e38, 3e38, -3e38
    assert tc.sum(large).item() == large[0]


@pytest.mark.parametrize("length", LENGTHS[:-2])
@pytest.mark.parametrize("special", [100, -100, numpy.nan])
def test_an_extreme_is_found_at_every_place(length, special):
    values = rows_of(length, length)
    numpy.fill_diagonal(values, special)
    values[::2, -1] = special
    for name in ("min", "max", "argmin", "argmax"):
        wanted = getattr(numpy, name)(values, axis=1)
        numpy.testing.assert_array_equal(getattr(tc, name)(values, axis=1).numpy(), wanted)
        assert numpy.array_equal(getattr(tc, name)(values[-1]).item(), wanted[-1], equal_nan=True)


@pytest.mark.parametrize("length", [65_536, 98_305, 2**20 + 3])
@pytest.mark.parametrize("special", [100, -100, numpy.nan])
@pytest.mark.large
def test_the_first_extreme_of_a_line_that_is_cut_into_parts(length, special):
    values = rows_of(length)
    values[0, -1] = values[1, [-20, -2]] = values[2, [40_000, 40_001, -1]] = special
    for name in ("min", "max", "argmin", "argmax"):
        wanted = getattr(numpy, name)(values, axis=1)
        numpy.testing.assert_array_equal(getattr(tc, name)(values, axis=1).numpy(), wanted)


def test_zeros_of_both_signs():
    values = numpy.zeros(100, "float32")
    values[57] = -0.0
    assert numpy.signbit(tc.min(values).item()) and not numpy.signbit(tc.max(-values).item())
    assert tc.argmin(values).item() == tc.argmax(-values).item() == 0


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", ["float32", "bfloat16", "float6_e3m2fn"])
def test_softmax(length, name):
    t = tc.asarray(rows_of(length), dtype=name)
    terms = numpy.exp(t.astype("float64").numpy())
    wanted = terms / terms.sum(1, keepdims=True)
    numpy.testing.assert_allclose(tc.softmax(t, dtype="float32").numpy(), wanted, rtol=3e-6)
    numpy.testing.assert_allclose(tc.softmax(t[0], dtype="float64").numpy(), wanted[0], rtol=1e-12)


def test_softmax_of_special_values():
    values = numpy.zeros((4, 101), "float32")
    values[:3, -1], values[3] = (-numpy.inf, numpy.inf, numpy.nan), -numpy.inf
    result = tc.softmax(values).numpy()
    assert result[0].tolist() == [numpy.float32(0.01)] * 100 + [0]
    assert numpy.isnan(result[1:]).all()
