"""`importance=` weights the search for scales by column."""

import numpy as np
import pytest
from block_oracle import normal
from plane_oracle import UNNAMED, plane_values

import tensorcore as tc

OTHERS = ["int4:32:f16", "int3:row", "int4:tensor", "uint4:20:zero_point", "e2m1fn:16:zero_point"]
SCHEMES = {str(s): tc.scheme(s) for s in (*tc.schemes(), *OTHERS)} | UNNAMED
del SCHEMES["flat"]
each_scheme = pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
X = normal((24, 300))
IMPORTANCE = np.exp(3 * normal(300, 1))


def weighted_error(scheme, importance, weights=IMPORTANCE):
    q = tc.quantize(X, tc.scheme(scheme).replace(scale_rule="search"), importance=importance)
    return (weights * (plane_values(q) - X) ** 2).sum()


def plane_bytes(q):
    return [plane.tobytes() for plane in q.planes().values()]


@each_scheme
def test_it_lowers_the_weighted_error(scheme):
    # Doubling a power-of-two scale only moves a wide float's exponents.
    has_choice = scheme.name not in ("mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e3m2")
    assert (
        weighted_error(scheme, IMPORTANCE) < weighted_error(scheme, None) + (not has_choice) / 1e9
    )


@each_scheme
def test_it_follows_the_axis_and_any_rule_and_multiple_give_the_same(scheme):
    expected = tc.quantize(X, scheme.replace(scale_rule="search"), importance=IMPORTANCE)
    q = tc.quantize(X.T, scheme, 0, importance=np.float64(IMPORTANCE) * 2.0**-900)
    assert q.scheme == scheme and plane_bytes(q.T) == plane_bytes(expected)
    if scheme.block != "tensor":
        q = tc.quantize(X.T.copy(), scheme, 0, importance=tc.asarray(IMPORTANCE[::-1].copy())[::-1])
        assert plane_bytes(q.T) == plane_bytes(expected)


@pytest.mark.parametrize("block", [32, "row"])
def test_sign_keeps_the_weighted_mean_magnitude(block):
    x, importance = normal((3, 32 if block == 32 else 4500)), np.exp(normal(4500, 1))
    importance = importance[: x.shape[1]]
    q = tc.quantize(x, f"sign:f32:{block}", importance=importance)
    np.testing.assert_allclose(q.scales.numpy()[:, 0], np.average(abs(x), 1, importance), 1e-5)


@pytest.mark.parametrize("scheme", ["q4_0", "q4_1", "q3_k", "q4_k", "iq4_xs", "nvfp4", *OTHERS])
def test_dead_columns_and_huge_outliers_do_no_harm(scheme):
    columns = np.arange(300)
    dead = columns % 3 == 0, columns > 200, columns == 7
    for importance in *dead, columns * 0 + 1e30 * (columns % 40 == 0) + 1:
        assert weighted_error(scheme, importance, importance) <= weighted_error(
            scheme, None, importance
        )
        assert weighted_error(scheme, importance, 1) < 0.2 * (X * X).sum()
    assert weighted_error(scheme, columns * 0, 1) < 1.01 * weighted_error(scheme, None, 1)


@pytest.mark.parametrize(
    ("importance", "error", "message"),
    [
        ([1, np.nan, 1], ValueError, r"importance\[1\] is NaN"),
        ([1, 1, np.inf], ValueError, r"importance\[2\] is inf"),
        ([-2, 1, 1], ValueError, r"importance\[0\] is -2"),
        ([1, 1], ValueError, r"shape \(3,\), not \(2,\)"),
        (1, ValueError, r"shape \(3,\), not \(\)"),
        ([1j] * 3, TypeError, "importance takes real values"),
    ],
)
def test_bad_importance(importance, error, message):
    with pytest.raises(error, match=message):
        tc.quantize(np.ones((2, 3)), "q4_0", importance=importance)
