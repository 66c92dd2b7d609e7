"""Metric, and pairwise distances against SciPy."""

import dataclasses
import pickle

import distance_oracle as oracle
import numpy
import pytest
from oracle import REAL

import tensorcore as tc


def sample(rows, width, metric, seed):
    rng = numpy.random.default_rng(seed)
    values = rng.standard_normal((rows, width)).astype(numpy.float32)
    if metric.name in oracle.DISTRIBUTION_METRICS:
        values = abs(values)
    if metric.name == "hamming":
        values = values.round()
    return values * (rng.random(values.shape) < 0.7)


def check(x, y, metric, rtol=2e-7, atol=1e-7):
    found = tc.pairwise_distance(x, y, metric).numpy()
    numpy.testing.assert_allclose(found, oracle.distances(x, y, metric), rtol=rtol, atol=atol)
    return found


@pytest.mark.parametrize("metric", oracle.METRICS, ids=repr)
@pytest.mark.parametrize("width", [1, 3, 16, 67, 1100])
@pytest.mark.large(keep_one_in=3)
def test_every_metric_matches_scipy(metric, width):
    x, y = sample(7, width, metric, 0), sample(23, width, metric, 1)
    assert check(x, y, dataclasses.replace(metric, fast=False)).dtype == numpy.float32
    assert check(x, y.astype(numpy.float64), metric, rtol=1e-12, atol=1e-13).dtype == numpy.float64


@pytest.mark.parametrize("metric", oracle.METRICS, ids=repr)
@pytest.mark.cpu_only
def test_threads_and_tiles_do_not_change_the_bits(metric):
    for m, n in [(5, 3001), (530, 150), (70, 1100)]:
        x, y = sample(m, 50, metric, 2), sample(n, 50, metric, 3)
        with tc.policy(threads=1):
            alone = check(x, y, metric, rtol=1e-5, atol=1e-5)
        with tc.policy(threads=7):
            assert tc.pairwise_distance(x, y, metric).tobytes() == alone.tobytes()


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_every_format(dtype, emulated):
    rng = numpy.random.default_rng(4)
    x = rng.uniform(0, 3, (3 if emulated else 40, 37)).astype(numpy.float32)
    y = tc.asarray(rng.uniform(-3, 3, (40 if emulated else 900, 37))).astype(
        dtype, overflow="saturate"
    )
    for name in ("l2", "cosine", "inner_product", "l1", "hamming"):
        check(x, y, name, rtol=1e-4, atol=1e-4)
        check(y[:5], y[3:40:2], name, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "scheme",
    ["mxfp4", "nvfp4", "mxint8", tc.Scheme("uint4", block="row", zero_point=True)],
    ids=str,
)
def test_block_scaled_operands(scheme, axis, emulated):
    values = numpy.random.default_rng(5).standard_normal((35 if emulated else 300, 75))
    rows = tc.quantize(values, scheme, axis=axis)
    for name in ("l2", "inner_product", "canberra"):
        check(rows, rows, name, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("width", [1, 7, 64, 100, 384])
@pytest.mark.parametrize("name", ["hamming", "l1", "l2", "inner_product", *oracle.SET_METRICS])
@pytest.mark.parametrize("dtype", ["uint1", "int1", "bool"])
@pytest.mark.large(keep_one_in=8)
def test_one_bit_rows_at_any_offset_and_stride(dtype, name, width):
    flags = tc.asarray(numpy.random.default_rng(6).random((41, width)) < 0.4)
    bits = flags if dtype == "bool" else flags.astype("uint1").view(dtype)
    check(flags, bits, name)
    for x, y in [(bits[:6], bits), (bits[::-3, ::-1], bits[1:]), (bits.T[:3], bits.T)]:
        check(x, y, name)
    if width > 3:
        check(bits[:, 3:], bits[:, :-3], name)


def test_lanes_join_the_columns():
    bits = tc.asarray(numpy.random.default_rng(7).random((9, 128)) < 0.5).astype("uint1")
    found = tc.pairwise_distance(bits.view("uint1x32"), metric="hamming")
    assert found.tolist() == oracle.distances(bits, bits, "hamming").tolist()


@pytest.mark.parametrize("name", ["l2", "cosine", "correlation"])
@pytest.mark.parametrize("scale", [1e-35, 1, 1e30])
@pytest.mark.parametrize("width", [2, 130, 3000])
@pytest.mark.large
def test_fast_form_recomputes_what_cancels(name, scale, width):
    rng = numpy.random.default_rng(8)
    rows = rng.standard_normal((260, width)) * 10 ** rng.uniform(-4, 0, (260, 1))
    rows += rng.standard_normal((3, width))[rng.integers(3, size=260)] * 50 + 1000
    rows = (rows * scale).astype(numpy.float32)
    found = check(rows, rows, name, rtol=1e-3, atol=0 if name == "l2" else 1e-14)
    assert not (found < 0).any() and not numpy.nan_to_num(found.diagonal()).any()


@pytest.mark.parametrize("name", ["l2", "cosine", "correlation", "l1"])
@pytest.mark.large(keep_one_in=2)
def test_rows_that_are_not_finite_or_have_no_direction(name):
    rows = numpy.random.default_rng(9).standard_normal((300, 20)).astype(numpy.float32)
    rows[3], rows[4], rows[5, 2], rows[6, 7], rows[7] = 0, 2, numpy.nan, numpy.inf, 1e37 * rows[7]
    check(rows, rows, name, rtol=1e-3)


def test_linf_keeps_nan():
    rows = [[0, numpy.nan, 0, 0, 0, 9], [0, 0, 0, 0, 0, 1]]
    assert str(tc.pairwise_distance(rows[1:], rows, "linf").tolist()) == "[[nan, 0.0]]"


@pytest.mark.parametrize("name", ["jensen_shannon", "kl_divergence"])
def test_rows_that_are_no_distribution(name):
    rows = numpy.array(
        [[0, 0, 0], [1, -0.5, 1], [0, 1, 2], [1, 1, 1], [-1, -1, -2], [1e-310, 1, 9]]
    )
    check(rows, rows, name, rtol=1e-12)


def test_case_27_diagonal_of_exact_zeros():
    rows = (numpy.arange(182).reshape(26, 7) / 7).astype(numpy.float32)
    for x in (rows, numpy.tile(rows, (20, 1))):
        assert not tc.pairwise_distance(x, x).numpy().diagonal().any()


def test_case_28_float16_does_not_overflow():
    x, y = tc.asarray([[300]], dtype="float16"), tc.asarray([[300], [301]], dtype="float16")
    assert tc.pairwise_distance(x, y).tolist() == [[0, 1]]


def test_case_29_cosine_of_parallel_rows():
    assert 0 <= float(tc.pairwise_distance([[1.0, 1, 10]], [[3.0, 3, 30]], "cosine")[0, 0]) < 1e-6


def test_precision_rounds_float32_operands():
    x, y = tc.asarray([[1 + 2**-12]]), tc.asarray([[1.0]])
    assert tc.pairwise_distance(x, y).tolist() == [[2**-12]]
    allowed = 0 if x.device.type == "cuda" else 2**-12
    assert tc.pairwise_distance(x, y, tc.Metric(allow_tf32=True)).tolist() == [[allowed]]
    assert tc.pairwise_distance(x, y, tc.Metric(precision="tf32")).tolist() == [[0]]
    with tc.policy(precision="bfloat16"):
        assert tc.pairwise_distance(x, y).tolist() == [[0]]
        for metric in (tc.Metric(fast=False), tc.Metric(precision="tf32x3"), "l1"):
            assert tc.pairwise_distance(x, y, metric).tolist() == [[2**-12]]


def test_no_rows():
    assert tc.pairwise_distance(tc.zeros((0, 3)), tc.zeros((4, 3))).shape == (0, 4)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (tc.zeros((2, 4)), ValueError, "4 columns in x, and 3 in y"),
        (tc.zeros(3), ValueError, "matrix"),
        (tc.zeros((2, 0)), ValueError, "nothing to measure"),
        (tc.zeros((2, 3), dtype="complex64"), TypeError, "real"),
    ],
)
@pytest.mark.cpu_only
def test_bad_operands(x, error, message):
    with pytest.raises(error, match=message):
        tc.pairwise_distance(x, tc.zeros((2, 3)))


def test_metric_is_a_frozen_value():
    metric = tc.Metric("sqeuclidean", precision="tf32")
    assert metric == tc.Metric("L2", squared=True, precision="tf32") != tc.Metric()
    assert repr(metric) == "Metric('l2', squared=True, precision='tf32')"
    assert {pickle.loads(pickle.dumps(metric))} == {metric}
    assert b"_ops" not in pickle.dumps(metric)
    assert tc.Metric("minkowski") == tc.Metric("lp", p=2)
    with pytest.raises(AttributeError):
        metric.fast = False
    with pytest.raises(TypeError):
        tc.Metric("l2", True)


@pytest.mark.parametrize(
    ("short", "name"), [("ip", "inner_product"), ("IP", "inner_product"), ("Cos", "cosine")]
)
def test_short_names(short, name):
    x = [[1.0, 2.0], [3.0, 5.0]]
    assert tc.Metric(short).name == tc.FlatIndex(x, short).metric.name == name
    assert tc.pairwise_distance(x, x, short).tolist() == tc.pairwise_distance(x, x, name).tolist()


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("l3", {}),
        ("cosine", {"squared": True}),
        ("l2", {"p": 2}),
        ("lp", {}),
        ("lp", {"p": 0}),
        ("lp", {"p": numpy.nan}),
        ("l1", {"precision": "tf32"}),
        ("hamming", {"allow_tf32": True}),
        ("l2", {"precision": "half"}),
    ],
)
def test_bad_metrics(name, keywords):
    with pytest.raises(ValueError):
        tc.Metric(name, **keywords)


def test_a_precision_that_cannot_apply_warns():
    with pytest.warns(UserWarning, match="no effect"):
        tc.Metric(fast=False, precision="bfloat16")


@pytest.mark.parametrize("name", ["hamming", "l2", "canberra"])
@pytest.mark.parametrize("width", [5, 384, 992, 2050])
@pytest.mark.cpu_only
def test_bits_of_enough_queries_to_count_by_table(name, width):
    """Opposite rows fill the byte that holds a partial count."""
    flags = numpy.random.default_rng(width).random((77, width)) < 0.5
    flags[40:50] = ~flags[:10]
    bits = tc.asarray(flags).astype("uint1")
    expected = numpy.float32(oracle.distances(bits[:37], bits, name))
    assert tc.pairwise_distance(bits[:37], bits, name).tolist() == expected.tolist()
    assert tc.knn(bits[:37], bits, 77, name)[0].tolist() == numpy.sort(expected).tolist()
