"""Reductions inside a fused function, and the norms and log-sums that are built on them."""

from decimal import Decimal

import numpy as np
import oracle
import pytest
from scipy import special

import tensorcore as tc

U = 2.0**-24


def normal(shape, format="float32", seed=0, mean=0.0):
    return tc.asarray(np.random.default_rng(seed).normal(mean, 2, shape)).astype(format)


def exact(x):
    return oracle.values_of(x.dequantize() if isinstance(x, tc.QuantizedTensor) else x).astype(
        float
    )


def assert_rounded(result, expected, bound):
    """The result is what some value within the bound rounds to."""
    actual = oracle.values_of(result)
    assert actual.shape == np.shape(expected)
    low, high = (oracle.round_to(expected + side * bound, result.dtype) for side in (-1, 1))
    assert ((low <= actual) & (actual <= high)).all()


def every_reduction(x, keepdims):
    options = {"axis": -1, "keepdims": keepdims}
    functions = [tc.sum, tc.prod, tc.mean, tc.var, tc.min, tc.max, tc.any, tc.all, tc.count_nonzero]
    results = [function(x, **options) for function in functions]
    results += [tc.linalg.vector_norm(x, ord=p, **options) for p in (0, 1, 2, 3, np.inf, -np.inf)]
    return [*results, x.std(correction=1, **options), tc.softmax(x), x.sum(dtype="int8", **options)]


@pytest.mark.large
@pytest.mark.parametrize("shape", [(5, 45), (9,), (70, 1), (2, 3, 256), (2, 70_001)], ids=str)
@pytest.mark.parametrize(
    "format", ["float32", "float64", "bfloat16", "e5m2", "int4", "uint64", "bool"]
)
def test_reductions_give_what_they_give_unfused(format, shape):
    x, keepdims = (
        normal(shape, "int32" if "int" in format else "float64").astype(format),
        len(shape) > 2,
    )
    results = tc.fuse(every_reduction)(x, keepdims)
    for number, (result, plain) in enumerate(
        zip(results, every_reduction(x, keepdims), strict=True)
    ):
        assert (result.dtype, result.shape) == (plain.dtype, plain.shape), number
        actual, expected = oracle.values_of(result), oracle.values_of(plain)
        if actual.dtype.kind != "f":
            assert actual.tolist() == expected.tolist(), number
            continue
        tolerance = tc.finfo(result).eps * (1 if result.dtype.bits < 32 else 100)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=str(number))


@pytest.mark.parametrize("shape", [(70, 9), (3, 700), (2, 66_000)], ids=str)
def test_each_row_gets_its_own_results(shape):
    values = np.random.default_rng(4).integers(-100, 100, shape)
    function = tc.fuse(lambda x: (x.sum(-1), x.max(-1) - x.min(-1)))
    sums, spans = function(tc.asarray(values, dtype="int8"))
    assert sums.tolist() == values.sum(-1).tolist()
    assert spans.tolist() == np.ptp(values, axis=-1).astype("int8").tolist()


@pytest.mark.large
def test_special_values_and_empty_rows():
    reduce = tc.fuse(lambda x: [f(x, axis=-1) for f in (tc.sum, tc.mean, tc.prod, tc.all, tc.any)])
    sums, means, *others = (each.tolist() for each in reduce(tc.zeros((2, 0))))
    assert sums == [0, 0] and np.isnan(means).all() and others == [[1, 1], [True] * 2, [False] * 2]
    extremes = tc.fuse(lambda x: (x.min(-1), x.max(-1)))
    with pytest.raises(ValueError, match="min needs a value"):
        extremes(tc.zeros((2, 0)))
    for length in (3, 100):
        x = tc.zeros((2, length))
        x[0, 1], x[1, 2] = -0.0, np.nan
        least, greatest = extremes(x)
        oracle.assert_same(least, [-0.0, np.nan])
        oracle.assert_same(greatest, [0.0, np.nan])


@pytest.mark.large
def test_reductions_of_other_rows_than_the_results():
    def function(x, w):
        across = x - tc.max(x, axis=-1)  # of a square, so it broadcasts along the other axis
        return across * tc.min(w, axis=-1), tc.max(tc.min(x + w, axis=-1), axis=-1), tc.exp(w) * x

    for side in (6, 300):
        x, w = normal((side, side)), normal(side, seed=1)
        for result, plain in zip(tc.fuse(function)(x, w), function(x, w), strict=True):
            assert (result.shape, result.tobytes()) == (plain.shape, plain.tobytes())


@pytest.mark.parametrize("shape", [(3, 5), (7, 320), (2, 70_016)])
@pytest.mark.parametrize("format", ["float32", "bfloat16", "e4m3fn", "int8", "mxfp4"])
@pytest.mark.large(keep_one_in=14)
def test_norms_round_once(format, shape):
    x = normal(shape, mean=3)
    x = tc.quantize(x, format) if format == "mxfp4" else x.astype(format)
    weight, bias = normal(shape[-1], "bfloat16", 1), normal(shape[-1], "float16", 2)
    values, w, b = exact(x), exact(weight), exact(bias)
    expected = values / np.sqrt((values**2).mean(-1, keepdims=True) + 0.01) * w
    result = tc.rms_norm(x, weight, eps=0.01)
    assert result.dtype is tc.mean(x).dtype
    assert_rounded(result, expected, 4 * U * abs(expected))
    mean, deviation = values.mean(-1, keepdims=True), np.sqrt(values.var(-1, keepdims=True) + 1e-5)
    scaled = (values - mean) / deviation * w
    bound = U * (6 * abs(scaled) + abs(b) + abs(mean * w) / deviation)
    assert_rounded(tc.layer_norm(x, weight, bias), scaled + b, bound)


@pytest.mark.large
def test_norms_of_huge_tiny_and_constant_rows():
    for length in (3, 100):
        signs = np.resize([1.0, -1.0], length)
        for size in (1e30, 1e-30):
            x = tc.asarray(signs * size, dtype="float32")
            np.testing.assert_allclose(tc.rms_norm(x, eps=0).tolist(), signs, 1e-6)
        assert not tc.any(tc.layer_norm(tc.full((2, length), 1000.1)))
    assert tc.layer_norm(tc.zeros((2, 0))).shape == tc.rms_norm(tc.zeros((2, 0))).shape == (2, 0)


def in_decimals(values):
    """Decimal exponents have room for any power of a float64."""
    return np.array([Decimal(value) for value in values])


def centred(row):
    shifted = row - row[0]
    return shifted - shifted.sum() / len(row)


def power_norm(order):
    return lambda row: (abs(row) ** order).sum() ** (1 / Decimal(order))


ENDS = {
    "float64": [[1.7e308, 1.7e308, -1.7e308], [1e200, 3e200, 2.5e200], [1e-200, 3e-200, -7e-200]],
    "float32": [[3e38, 3e38, -3e38], [1e30, 3e30, 2.5e30], [1e-30, 3e-30, -7e-30]],
}


@pytest.mark.large
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("format", ENDS)
def test_no_step_of_a_reduction_leaves_the_range(format, keepdims):
    @tc.fuse
    def function(x):
        options = {"axis": -1, "keepdims": keepdims}
        norms = [tc.linalg.vector_norm(x, ord=order, **options) for order in (2, 20, -3)]
        return x.mean(**options), x.var(**options), x.std(**options), *norms

    formulas = [lambda row: row.mean(), lambda row: (centred(row) ** 2).mean()]
    formulas += [lambda row: (centred(row) ** 2).mean().sqrt(), *map(power_norm, (2, 20, -3))]
    top, step = tc.finfo(format).max, tc.finfo(format).eps
    x = tc.asarray([*ENDS[format], [top] * 3, [0.1] * 3, [1, 1, 1 + step]], format)
    for result, formula in zip(function(x), formulas, strict=True):
        expected = [float(formula(in_decimals(row))) for row in x.tolist()]
        expected = tc.asarray(expected, "float64").astype(format).tolist()
        np.testing.assert_allclose(result.reshape(-1).tolist(), expected, 4 * step)


@pytest.mark.large
def test_no_segment_of_a_long_row_leaves_the_range():
    x = np.repeat([[4.0, 0.25], [2.0**1020, -(2.0**1020)], [0.5, 0.5], [0, 4]], 33_000, axis=1)
    x[0, 0], x[1, 0] = -12, 2.0**1021
    function = tc.fuse(lambda x: (x.prod(-1), x.sum(-1), x.std(-1)))
    products, sums, deviations = (each.tolist() for each in function(tc.asarray(x)))
    assert products == [-3, np.inf, 0, 0] and sums[1] == 2.0**1020
    assert deviations[1] == pytest.approx(np.std(x[1] / 2.0**1020) * 2.0**1020, 1e-12)


@pytest.mark.large
@pytest.mark.parametrize("eps", [1e-5, 0])
@pytest.mark.parametrize("format", ENDS)
def test_norms_at_the_ends_of_the_range(format, eps):
    least = tc.finfo(format).smallest_subnormal
    rows = [*ENDS[format], *([[least, 4 * least, -least]] if eps == 0 else [])]
    x = tc.asarray(np.tile(rows, 7), format)
    for function, shift in (tc.rms_norm, np.positive), (tc.layer_norm, centred):
        for actual, row in zip(function(x, eps=eps).tolist(), x.tolist(), strict=True):
            row = shift(in_decimals(row))
            expected = row / ((row**2).mean() + Decimal(eps)).sqrt()
            np.testing.assert_allclose(actual, expected.astype(float), 8 * tc.finfo(format).eps)
    for value in (0.1, tc.finfo(format).max):
        assert not tc.any(tc.layer_norm(tc.full(21, value, format)))


@pytest.mark.large
def test_norms_work_lane_by_lane_and_inside_a_fused_function():
    x, weight = normal((3, 10, 2), "bfloat16"), normal(10, "bfloat16", 1)
    laned = x.view("bfloat16x2")[..., 0]
    for function in (tc.rms_norm, tc.layer_norm, lambda x, _: tc.log_softmax(x)):
        result = oracle.values_of(function(laned, weight))
        for lane in range(2):
            oracle.assert_same(function(x[..., lane], weight), result[..., lane])
    x = x.astype("float32")
    block = tc.fuse(lambda x: tc.log_softmax(x + tc.silu(tc.layer_norm(tc.rms_norm(x)))))
    assert block(x).tobytes() == block.__wrapped__(x).tobytes()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: tc.rms_norm(x, tc.ones(4)),
            ValueError,
            r"weight of shape \(4,\) does not broad",
        ),
        (lambda x: tc.layer_norm(x[0], None, x), ValueError, r"bias of shape \(2, 3\)"),
        (lambda x: tc.rms_norm(x[0, 0]), ValueError, "0-d tensor has none"),
        (lambda x: tc.rms_norm(x, eps=-1), ValueError, "eps is a number of 0 or more"),
        (lambda x: tc.layer_norm(x * 1j), TypeError, "layer_norm takes real values"),
        (lambda x: tc.logsumexp(x, dtype="int8"), TypeError, "logsumexp gives a real float"),
        (lambda x: tc.log_softmax(x, axis=2), IndexError, "axis"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(tc.ones((2, 3)))


@pytest.mark.large(keep_one_in=30)
@pytest.mark.parametrize("axis", [-1, 0, (0, 2), None, ()])
@pytest.mark.parametrize("format", ["float32", "float64", "float16", "e5m2", "int8", "mxfp4"])
def test_log_sums_along_any_axes(format, axis, monkeypatch):
    monkeypatch.setattr("tensorcore._ops.fuse.log_sums.chunk_values", lambda device: 256)
    x = normal((3, 5, 64)) * 5
    x = tc.quantize(x, "mxfp4") if format == "mxfp4" else x.astype(format)
    values, unit = exact(x), 2.0**-50 if format in ("float64", "int8") else U
    total = special.logsumexp(values, axis=axis, keepdims=True) if axis != () else values
    result = tc.log_softmax(x, axis)
    assert result.dtype is tc.softmax(x).dtype
    assert_rounded(result, values - total, unit * (3 * abs(values - total) + abs(total) + 8))
    bound = unit * (abs(total) + 8)
    assert_rounded(tc.logsumexp(x, axis=axis, keepdims=True), total, bound)
    assert tc.logsumexp(x, axis=axis, dtype="bfloat16").shape == np.sum(values, axis=axis).shape


HARD_ROWS = [
    [0, 1, -np.inf, -np.inf],
    [-np.inf] * 4,
    [1e30, 1e30, -1e30, 0],
    [3e38, -3e38, 3e38, 1],
    [-1e4, -1e4, -1e4, -1e4 + 1],
    [np.inf, 0, 1, -np.inf],
    [np.nan, 0, 1, 2],
]


@pytest.mark.cpu_only
@pytest.mark.parametrize("format", ["float32", "bfloat16", "float64"])
def test_against_torch_on_masked_rows_empty_axes_and_huge_logits(format):
    torch = pytest.importorskip("torch")
    functional, tolerance = torch.nn.functional, 8 * tc.finfo(format).eps

    def check(ours, theirs):
        assert ours.dtype == format
        np.testing.assert_allclose(exact(ours), theirs.double().numpy(), tolerance, tolerance)

    for rows in (np.array(HARD_ROWS), np.tile(HARD_ROWS, 25), np.zeros((3, 0)), np.zeros((0, 3))):
        x = tc.asarray(rows).astype(format)
        same = torch.tensor(exact(x)).to(getattr(torch, format))
        for ours, theirs, axis in [(x, same, -1), (x.T.copy(), same.T, 0)]:
            check(tc.log_softmax(ours, axis), torch.log_softmax(theirs, axis))
            check(tc.logsumexp(ours, axis=axis), torch.logsumexp(theirs, axis))
    x, weight, bias = normal((4, 200), format), normal(200, format, 1), normal(200, format, 2)
    same, *parameters = (torch.tensor(exact(each)) for each in (x, weight, bias))
    check(tc.layer_norm(x, weight, bias), functional.layer_norm(same, (200,), *parameters))
    check(tc.rms_norm(x, weight), functional.rms_norm(same, (200,), parameters[0], 1e-5))
    check(tc.silu(x * 32), functional.silu(same * 32))
    check(tc.rsqrt(x), torch.rsqrt(same))
