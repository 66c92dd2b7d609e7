"""`covariance=` passes each column's error on to those that can cancel it."""

import numpy as np
import pytest
from block_oracle import normal
from plane_oracle import UNNAMED, plane_values

import tensorcore as tc

OTHERS = ["int4:32:f16", "int3:row", "int4:tensor", "uint4:20:zero_point", "e2m1fn:16:zero_point"]
SCHEMES = {str(s): tc.scheme(s) for s in (*tc.schemes(), *OTHERS, "int4:32:float64")} | UNNAMED
del SCHEMES["flat"]
KINDS = ["q4_0", "q4_k", "iq4_nl", "nvfp4", "int4:tensor"]
COLUMNS = 300
W = normal((19, COLUMNS))
MIXING = normal((12, COLUMNS), 1).astype(np.float64)
GAINS = np.exp(0.5 * normal(COLUMNS, 2))


def inputs(count, seed):
    """A few strong directions over noise, as in a trained model."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(count, 12)) @ MIXING + rng.normal(size=(count, COLUMNS))) * GAINS


def moments(x):
    return x.T @ x


H = (moments(MIXING) + np.eye(COLUMNS)) * np.outer(GAINS, GAINS)


def row_errors(q, covariance=H, w=W):
    misses = plane_values(q).astype(np.float64) - w
    return ((misses @ covariance) * misses).sum(-1)


def plane_bytes(q):
    return [plane.tobytes() for plane in q.planes().values()]


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_it_halves_the_output_error_that_importance_leaves(scheme):
    q = tc.quantize(W, scheme, covariance=H)
    assert (q.scheme, q.shape) == (scheme, W.shape)
    weighted = tc.quantize(W, scheme, importance=np.diag(H))
    assert row_errors(q).sum() < 0.5 * row_errors(weighted).sum()


def test_under_fixed_scales_the_codes_are_those_of_gptq():
    """The paper's own form, with the inverse, which the library never computes."""
    q = tc.quantize(W, "int4:row", covariance=H)
    scales, diagonal = np.array(q.scales.tolist())[:, 0], np.diag(H)
    damped = H + np.diag(0.01 * diagonal + 0.011 * np.median(diagonal))
    order = np.argsort(-diagonal)
    factor = np.linalg.cholesky(np.linalg.inv(damped[np.ix_(order, order)])).T
    left, codes = W[:, order].astype(np.float64), np.empty(W.shape)
    for j, column in enumerate(order):
        codes[:, column] = np.clip(np.rint(left[:, j] / scales), -8, 7)
        left -= np.outer((left[:, j] - codes[:, column] * scales) / factor[j, j], factor[j])
    # A value within rounding of a tie may go either way, and changes the rest of its row.
    assert (codes == q.codes.tolist()).all(axis=1).sum() >= len(W) - 1


def outliers():
    x = inputs(900, 3)
    x[0, :3] = 1e12
    return x


HARD = {
    "dead columns": inputs(900, 3) * (np.arange(COLUMNS) % 3 > 0),
    "one sample": inputs(1, 3),
    "eight samples": inputs(8, 3),
    "half as many samples as columns": inputs(150, 3),
    "twin columns": inputs(900, 3)[:, np.arange(COLUMNS) // 2],
    "outliers": outliers(),
    "tiny": inputs(900, 3) * 1e-100,
    "huge": inputs(900, 3) * 1e100,
    "zeros": np.zeros((1, COLUMNS)),
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("scheme", KINDS)
def test_no_sample_does_worse_than_no_data(scheme, name):
    covariance = moments(HARD[name])
    q, plain = tc.quantize(W, scheme, covariance=covariance), tc.quantize(W, scheme)
    assert np.isfinite(plane_values(q)).all()
    errors, limits = row_errors(q, covariance), row_errors(plain, covariance) * (1 + 1e-4)
    assert errors.sum() <= limits.sum() if scheme == "int4:tensor" else (errors <= limits).all()
    if "sample" in name:
        assert row_errors(q).sum() < 1.05 * row_errors(plain).sum()


def test_the_number_of_samples_keeps_feedback_from_fitting_noise():
    covariance, truth = moments(normal((330, COLUMNS), 4).astype(np.float64)), np.eye(COLUMNS)
    told, untold = (tc.quantize(W, "q4_0", covariance=covariance, samples=n) for n in (330, None))
    plain = row_errors(tc.quantize(W, "q4_0"), truth).sum()
    assert row_errors(told, truth).sum() < 1.05 * plain < row_errors(untold, truth).sum()


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_weights_of_any_size(size):
    w = W * np.float32(size)
    q, plain = (tc.quantize(w, "int4:32", covariance=h) for h in (H, None))
    assert row_errors(q, H, w).sum() < 0.5 * row_errors(plain, H, w).sum()


@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_weights_beyond_float32_are_quantized_with_no_data(size):
    w = W.astype(np.float64) * size
    q, plain = (tc.quantize(w, "int4:32:float64", covariance=h) for h in (H, None))
    assert plane_bytes(q) == plane_bytes(plain)


@pytest.mark.parametrize("scheme", ["q4_0", "q4_k", "e4m3fn:32"])
def test_values_come_back_finite_in_their_own_format(scheme):
    w = np.clip(W * 40000, -65504, 65504).astype(np.float16)
    assert tc.all(tc.isfinite(tc.quantize(w, scheme, covariance=H).dequantize("float16")))


@pytest.mark.parametrize("scheme", [*KINDS, "e4m3fn:3x16"])
def test_any_axis_and_any_number_of_axes(scheme):
    expected = plane_values(tc.quantize(W[:18], scheme, covariance=H))
    turned = tc.quantize(np.ascontiguousarray(W[:18].T), scheme, 0, covariance=H)
    stacked = tc.quantize(W[:18].reshape(2, 9, -1).transpose(0, 2, 1), scheme, 1, covariance=H)
    for values in (plane_values(turned).T, plane_values(stacked).transpose(0, 2, 1)):
        assert (values.reshape(18, -1) == expected).all(axis=1).mean() > 0.8
    assert tc.quantize(W[0], scheme, covariance=H).shape == (COLUMNS,)
    assert tc.quantize(W[:0], scheme, covariance=H).shape == (0, COLUMNS)
    assert tc.quantize(W[:, :0], scheme, covariance=H[:0, :0]).shape == (19, 0)
    assert tc.quantize(W[:, :1], scheme, covariance=[[2]]).shape == (19, 1)


@pytest.mark.large
def test_rows_in_several_chunks_and_threads_are_rounded_alike():
    w = np.tile(W[:16], (240, 1))
    with tc.policy(threads=3):
        values = plane_values(tc.quantize(w, "q4_k", covariance=H)).reshape(240, 16, -1)
    assert (values == values[0]).all(axis=2).mean() > 0.99
    assert (
        row_errors(tc.quantize(W, "q4_k"))[:16].sum()
        > 2 * row_errors(tc.quantize(w[-16:], "q4_k", covariance=H), H, w[-16:]).sum()
    )


def test_the_policy_changes_nothing_and_the_arguments_stay_as_they_are():
    w, covariance = W.copy(), H.astype(np.float32)
    expected = plane_bytes(tc.quantize(w, "q4_k", covariance=covariance))
    loose = dict(precision="int4:32", rounding="up", overflow="raise", float_dtype="float16")
    with tc.policy(**loose, int_dtype="int8", threads=1):
        assert plane_bytes(tc.quantize(w, "q4_k", covariance=covariance)) == expected
    assert (w == W).all()
    assert (covariance == H.astype(np.float32)).all()


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"covariance": changed(H, (3, 7), np.nan)}, ValueError, r"covariance\[3, 7\] is NaN"),
        ({"covariance": changed(H, (0, 0), np.inf)}, ValueError, r"covariance\[0, 0\] is inf"),
        ({"covariance": changed(H, (5, 5), -1)}, ValueError, r"covariance\[5, 5\] is -1"),
        ({"covariance": changed(H, (5, 6), 1e9)}, ValueError, "positive semi-definite"),
        ({"covariance": H[0]}, ValueError, r"\(300, 300\), not \(300,\)"),
        ({"covariance": H + 0j}, TypeError, "real values"),
        ({"covariance": H, "importance": H[0]}, ValueError, "give one"),
        ({"covariance": H, "rounding": "up"}, ValueError, "give one"),
        ({"covariance": H, "samples": 0}, ValueError, "at least 1"),
        ({"covariance": H, "samples": 2.5}, TypeError, "whole number"),
        ({"samples": 5}, ValueError, "there is none"),
    ],
)
def test_bad_data_is_refused_by_name(options, error, message):
    with pytest.raises(error, match=message):
        tc.quantize(W, "q4_0", **options)


def test_a_weight_that_is_not_finite_is_refused_by_name():
    with pytest.raises(ValueError, match=r"x\[2, 9\] is NaN"):
        tc.quantize(changed(W, (2, 9), np.nan), "q4_0", covariance=H)
