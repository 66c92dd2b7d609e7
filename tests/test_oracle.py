"""The oracle against gfloat, and its two forms against each other."""

from fractions import Fraction

import gfloat
import numpy as np
import oracle
import pytest
from cast_samples import REGISTERED, resolve, rounding_points, with_neighbours

import tensorcore as tc

GFLOAT_MODES = {
    "nearest_even": gfloat.RoundMode.TiesToEven,
    "nearest_away": gfloat.RoundMode.TiesToAway,
    "toward_zero": gfloat.RoundMode.TowardZero,
    "up": gfloat.RoundMode.TowardPositive,
    "down": gfloat.RoundMode.TowardNegative,
}
SIGNED = [d for d in oracle.FLOATS if d.bits <= 16 and tc.finfo(d).signed]


def described(dtype):
    info = tc.finfo(dtype)
    return gfloat.FormatInfo(
        dtype.name,
        info.bits,
        info.mantissa_bits + 1,
        bias=info.bias,
        is_signed=True,
        domain=gfloat.Domain.Extended if info.has_infinity else gfloat.Domain.Finite,
        has_nz=info.specials != "fnuz",
        num_high_nans={"ieee": 2**info.mantissa_bits - 1, "fn": 1}.get(info.specials, 0),
        has_subnormals=True,
        is_twos_complement=False,
    )


@pytest.mark.parametrize("dtype", SIGNED + [REGISTERED[i] for i in (0, 4, 6, 8, 9)], ids=str)
def test_oracle_agrees_with_gfloat(dtype):
    dtype = resolve(dtype)
    theirs, codes = described(dtype), np.arange(1 << dtype.bits)
    oracle.assert_same(oracle.decode(codes, dtype), gfloat.decode_ndarray(theirs, codes))
    x = with_neighbours(rounding_points(dtype), np.float64)
    x = x[(np.abs(x) < 1e300) & (np.abs(x) > 1e-300)]
    for rounding, mode in GFLOAT_MODES.items():
        for overflow in ("native", "saturate"):
            saturates = overflow == "saturate" or not tc.finfo(dtype).has_nan
            expected = gfloat.round_ndarray(theirs, x, mode, saturates)
            oracle.assert_same(oracle.round_to(x, dtype, rounding, overflow), expected, x, rounding)


@pytest.mark.parametrize(
    "dtype",
    [tc.float4_e2m1fn, tc.float8_e8m0fnu, tc.float8_e5m2fnuz, tc.int3, REGISTERED[4]],
    ids=str,
)
def test_fractions_and_arrays_agree(dtype):
    dtype = resolve(dtype)
    x = with_neighbours(rounding_points(dtype), np.float64)
    x = x[np.isfinite(x) & (x != 0)]
    x = x[:: len(x) // 200 + 1]
    for rounding in oracle.ROUNDINGS:
        exact = [oracle.round_exact(Fraction(value), dtype, rounding) for value in x.tolist()]
        oracle.assert_same(oracle.round_to(x, dtype, rounding), exact, x, rounding)
