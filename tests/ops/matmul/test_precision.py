"""The `precision` modes, against roundings done in exact arithmetic."""

import numpy as np
import oracle
import pytest
from product_checks import SHAPES, assert_within_bound, relative_error

import tensorcore as tc

FINE = 1 + 2**-12
MODES = ("float32", "tf32x3", "tf32", "bfloat16")


def to_tf32(x):
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.sign(x) * np.floor(np.abs(fraction) * 2**11 + 0.5), exponent - 11)


def identity_times(value, **keywords):
    return tc.matmul(tc.eye(1, dtype="float32"), np.float32([value]), **keywords).item()


def test_tf32_drops_the_twelfth_bit():
    assert identity_times(FINE) == 1.000244140625
    assert identity_times(FINE, precision="tf32") == 1.0
    assert identity_times(FINE, precision="tf32x3") == FINE
    assert identity_times(FINE, allow_tf32=True) == FINE


def test_ties():
    assert identity_times(-1 - 2**-11, precision="tf32") == -1 - 2**-10
    assert identity_times(1 + 2**-8, precision="bfloat16") == 1


def test_every_layer_of_the_policy_sets_it():
    device = tc.current_policy().device
    for scope in (tc.policy(precision="tf32"), tc.Stream(device, precision="tf32")):
        with scope:
            assert identity_times(FINE) == 1
            assert tc.vecdot(np.float32([1]), np.float32([FINE])).item() == 1
            assert identity_times(FINE, precision="float32") == FINE
            assert identity_times(FINE, allow_tf32=False) == FINE
    device.set_policy(precision="bfloat16")
    try:
        assert identity_times(1 + 2**-9) == 1
    finally:
        device.reset_policy()


def test_only_float32_products_are_touched():
    with tc.policy(precision="bfloat16"):
        assert tc.matmul(np.float64([1]), np.float32([FINE])).item() == FINE
        assert tc.matmul(np.float16([1]), np.float16([1 + 2**-10])).item() == 1 + 2**-10
        assert tc.matmul(np.int16([1]), np.int16([257])).item() == 257
        assert tc.matmul(np.float32([1]), np.float16([1 + 2**-10])).item() == 1


@pytest.mark.parametrize(
    ("precision", "rounded"),
    [("tf32", to_tf32), ("bfloat16", lambda x: oracle.round_to(x, "bfloat16")), ("tf32x3", None)],
)
def test_both_inputs_are_rounded_in_every_loop(precision, rounded):
    rng = np.random.default_rng(0)
    for rows, k, columns in SHAPES:
        a, b = (rng.standard_normal(s, np.float32) for s in ((rows, k), (k, columns)))
        for rhs in (b, np.asfortranarray(b)):
            result = tc.matmul(a, rhs, precision=precision)
            if rounded:
                assert_within_bound(result, rounded(a), rounded(b))
            else:
                assert_within_bound(result, a, b, roundoff=2.0**-23)


@pytest.mark.parametrize(
    ("precision", "low", "high"),
    [("float32", 0, 6e-7), ("tf32x3", 0, 6e-7), ("tf32", 2.5e-4, 3.5e-4), ("bfloat16", 2e-3, 3e-3)],
)
def test_the_error_on_normal_data(precision, low, high):
    a, b = np.random.default_rng(1).standard_normal((2, 64, 1024), np.float32)
    error = relative_error(tc.matmul(a, b.T, precision=precision), a.astype(float) @ b.T)
    assert low < error < high


@pytest.mark.parametrize("precision", MODES)
def test_specials_survive(precision):
    quiet_in_low_bits = np.uint32([0x7F800001, 0xFFFFFFFF]).view(np.float32)
    specials = np.concatenate([np.float32([np.inf, -np.inf]), quiet_in_low_bits])[:, None]
    others = np.float32([[1, -FINE, 0, np.inf]])
    with np.errstate(invalid="ignore"):
        expected = specials * others
    np.testing.assert_array_equal(tc.matmul(specials, others, precision=precision), expected)
    np.testing.assert_array_equal(tc.matmul(others.T, specials.T, precision=precision), expected.T)


def test_tf32x3_keeps_the_largest_float32_finite():
    largest, half = np.float32([np.finfo(np.float32).max]), np.float32([0.5])
    for a, b in ((largest, half), (half, largest)):
        assert tc.matmul(a, b, precision="tf32x3").item() == pytest.approx(largest[0] / 2, rel=1e-6)
