"""A scheme as `precision`: the bits of quantizing the operands first."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from plane_oracle import UNNAMED

import tensorcore as tc
from tensorcore._ops.matmul.permutations import Operand
from tensorcore._ops.matmul.rounding import fill_in_parts

SCHEMES = {name: name for name in ("int8:32", "int8:256", "mxfp8_e4m3", "nvfp4", "q4_k", "nf4")}
SCHEMES |= {name: UNNAMED[name] for name in ("tiles with zero points", "permuted", "float offset")}


def normal(*shape, seed=0, dtype="float32"):
    return tc.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
@pytest.mark.parametrize("rows", [1, 5, 37])
def test_each_plain_operand_is_quantized_along_the_summed_axis(scheme, rows):
    x, w = normal(rows, 300), normal(300, 19)
    qx, qw, given = tc.quantize(x, scheme), tc.quantize(w, scheme, 0), tc.quantize(w, "q4_0", 0)
    assert_same(tc.matmul(x, w, precision=scheme), qx @ qw)
    assert_same(tc.matmul(x, given, precision=scheme), qx @ given)
    assert_same(tc.matmul(given.T, x.T, precision=scheme), given.T @ tc.quantize(x.T, scheme, 0))
    assert_same(tc.matmul(qx, given, precision="mxfp4"), qx @ given)
    assert (x @ w).tobytes() != (qx @ qw).tobytes()


@pytest.mark.parametrize(("rows", "columns"), [(49, 66), (20, 30), (9, 2)])
def test_a_broadcast_operand_gives_the_bits_of_its_copy(rows, columns):
    q = tc.quantize(normal(2, rows, 96), "int2:32")
    x = tc.broadcast_to(normal(96, columns), (2, 96, columns))
    assert_same(tc.matmul(q, x, precision="int8:32"), q @ tc.quantize(x, "int8:32", 1))


def test_every_product_takes_it():
    x, w = normal(3, 4, 40), normal(3, 40, 5)
    qx, qw = tc.quantize(x, "mxfp4"), tc.quantize(w, "mxfp4", 1)
    with tc.policy(precision="mxfp4"):
        found = [
            x @ w,
            np.matmul(x, w),
            tc.einsum("bik,bkj->bij", x, w),
            tc.vecdot(w, w, axis=1),
            tc.tensordot(x[0], w[0], axes=1),
            x[0, 0] @ w[0, :, 0],
        ]
    vectors = tc.quantize(x[0, 0], "mxfp4") @ tc.quantize(w[0, :, 0], "mxfp4")
    expected = [*[qx @ qw] * 3, tc.vecdot(qw, qw, axis=1), qx[0] @ qw[0], vectors]
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


def test_several_summed_axes_are_quantized_as_one():
    x, w = normal(3, 4, 20), normal(4, 20, 5)
    expected = tc.matmul(x.reshape(3, 80), w.reshape(80, 5), precision="int4:32")
    assert_same(tc.tensordot(x, w, precision="int4:32"), expected)
    assert_same(tc.einsum("ijk,jkl", x, w, precision="int4:32"), expected)


def test_einsum_does_not_quantize_again_what_it_had_to_decode():
    x, q = normal(2, 3, 32), tc.quantize(normal(2, 4, 5, 32), "int8:32")
    found = tc.einsum("bik,bjlk->bijl", x, q, precision="int2:32")
    values = [
        part.dequantize().numpy()
        for part in (tc.quantize(x, "int2:32").to_device("cpu"), q.to_device("cpu"))
    ]
    expected = np.einsum("bik,bjlk->bijl", *values)
    np.testing.assert_allclose(found.tolist(), expected, atol=1e-5)


def test_a_product_that_sums_over_no_axis_is_exact():
    a, b = normal(7), normal(9)
    with tc.policy(precision="mxfp4"):
        assert_same(tc.einsum("i,j->ij", a, b), a[:, None] * b)
        assert_same(tc.tensordot(a, b, axes=0), a[:, None] * b)


def test_every_layer_of_the_policy_sets_it():
    x, w = normal(2, 64), normal(64, 3)
    exact, rounded = x @ w, tc.quantize(x, "int4:32") @ tc.quantize(w, "int4:32", 0)
    stream = tc.Stream(x.device, precision=tc.Scheme("int4"))
    for scope in (tc.policy(precision="INT4:32"), x.device.policy(precision="int4:32"), stream):
        with scope:
            assert tc.current_policy().precision == tc.Scheme("int4")
            assert_same(x @ w, rounded)
            assert_same(tc.matmul(x, w, precision="float32"), exact)
            assert_same(tc.matmul(x, w, allow_tf32=False), exact)
    x.device.set_policy(precision="int4:32")
    try:
        assert_same(x @ w, rounded)
    finally:
        x.device.reset_policy()
    assert_same(x @ w, exact)


@pytest.mark.parametrize("other", ["bfloat16", "float64", "float8_e5m2", "int8", "int64"])
def test_the_result_keeps_its_format(other):
    x, w = normal(2, 64, dtype="bfloat16"), (normal(64, 3) * 9).astype(other)
    format, operands = (x @ w).dtype, (tc.quantize(x, "mxfp4"), tc.quantize(w, "mxfp4", 0))
    assert_same(tc.matmul(x, w, precision="mxfp4"), tc.matmul(*operands, dtype=format))


def test_out_may_be_an_operand():
    x = normal(32, 32)
    expected = tc.matmul(x, x, precision="int8:32")
    assert tc.matmul(x, x, precision="int8:32", out=x) is x
    assert_same(x, expected)


def test_lanes_are_quantized_apart():
    x, w = normal(3, 40, 2), normal(40, 5)
    found = tc.matmul(tc.asarray(x, dtype="float32x2"), w, precision="mxfp4")
    assert found.dtype is tc.dtype("float32x2")
    for lane in range(2):
        expected = tc.matmul(x[..., lane], w, precision="mxfp4").tolist()
        np.testing.assert_allclose(np.array(found.tolist())[..., lane], expected, rtol=1e-6)


def test_integers_stay_exact_and_empty_products_work():
    with tc.policy(precision="mxfp4"):
        assert tc.matmul(np.int8([127, 5]), np.int8([127, 7])).item() == 16164
        assert (tc.ones((2, 0)) @ tc.ones((0, 1))).tolist() == [[0], [0]]
        assert (tc.ones((0, 4)) @ tc.ones((4, 1))).shape == (0, 1)


@pytest.mark.parametrize("rounding", ["toward_zero", "up", "stochastic"])
def test_the_policy_rounds_the_operands(rounding):
    x, q = normal(4, 96), tc.quantize(normal(9, 96), "q4_0")
    with tc.Stream(x.device):
        tc.random.seed(3)
        with tc.policy(rounding=rounding):
            found = tc.matmul(x, q.T, precision="int8:32")
        tc.random.seed(3)
        assert_same(found, tc.quantize(x, "int8:32", rounding=rounding) @ q.T)
    assert found.tobytes() != tc.matmul(x, q.T, precision="int8:32").tobytes()


def test_values_out_of_range_raise_unless_the_policy_saturates():
    x, q = tc.full((1, 32), 1e9), tc.quantize(tc.ones((8, 32)), "int4:32")
    with pytest.raises(OverflowError, match="too large"):
        tc.matmul(x, q.T, precision="int8:32:f16")
    with tc.policy(overflow="saturate"):
        found = tc.matmul(x, q.T, precision="int8:32:f16")
    assert found[0, 0].item() == pytest.approx(32 * 127 * 65504)


@pytest.mark.parametrize("metric", ["l2", "cosine", "inner_product"])
def test_distances_and_searches_stay_exact(metric):
    queries, rows = normal(20, 48), normal(300, 48)

    def results(metric):
        found = tc.FlatIndex(rows, metric).search(queries, 3)
        return (
            tc.pairwise_distance(queries, rows, metric),
            *tc.knn(queries, rows, 3, metric),
            *found,
        )

    exact = results(metric)
    with tc.policy(precision="int2:32"):
        scoped = results(metric)
    for pair in zip(scoped + results(tc.Metric(metric, precision="mxfp4")), exact * 2, strict=True):
        assert_same(*pair)


def test_a_policy_with_a_scheme_pickles_and_explains_itself():
    with tc.policy(precision="nvfp4"):
        snapshot = tc.current_policy()
    copy = pickle.loads(pickle.dumps(snapshot))
    assert copy == snapshot
    assert copy.run(tc.current_policy).precision == "nvfp4"
    assert "precision nvfp4 a scope" in " ".join(snapshot.explain().split())
    assert repr(tc.Stream("cpu", precision="q4_k")) == "tensorcore.Stream('cpu', precision='q4_k')"


@pytest.mark.parametrize(
    ("precision", "message"),
    [
        ("int8", "or a scheme such as int8:32"),
        (8, "precision must be one of"),
        ("int8:wide", "not an option of a scheme"),
        (UNNAMED["flat"], "flat_scales"),
    ],
)
def test_what_is_no_precision_is_refused_where_it_is_set(precision, message):
    with pytest.raises(ValueError, match=message):
        tc.policy(precision=precision)
    with pytest.raises(ValueError, match=message):
        tc.matmul(tc.ones(2), tc.ones(2), precision=precision)


@pytest.mark.parametrize("columns", [2, 4096])
def test_complex_operands_are_refused(columns):
    x, w = tc.ones((1, 8), dtype="complex64"), tc.ones((8, columns), dtype="complex64")
    with pytest.raises(TypeError, match="for real operands"):
        tc.matmul(x, w, precision="mxfp4")


def in_parts(a, b, scheme, most):
    """What a product does with large operands, here with at most `most` values to a part."""
    out, sizes = tc.empty((*a.shape[:-1], b.shape[-1])), []

    def multiply(part, lhs, rhs):
        sizes.extend([lhs.size, rhs.size])
        tc.matmul(lhs, rhs, out=part)

    lhs, rhs = Operand(a, [0, 1, -1], 2), Operand(b, [0, -1, 2], 1)
    fill_in_parts(out, lhs, rhs, tc.scheme(scheme), most, multiply)
    assert max(sizes) <= most
    return out


@pytest.mark.parametrize("scheme", ["int8:32", "nvfp4", "q4_k", "int4:3x32", "int4:32:permuted"])
def test_parts_are_quantized_as_the_whole_would_be(scheme):
    x, w = normal(2, 141, 40), normal(2, 40, 75)
    x[1, 140, 0] = 100
    values = [tc.quantize(x, scheme).dequantize(), tc.quantize(w, scheme, 1).dequantize()]
    expected = np.matmul(*(np.array(part.tolist()) for part in values))
    np.testing.assert_allclose(in_parts(x, w, scheme, 5600).tolist(), expected, atol=1e-3)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scheme", ["int8:32", "nvfp4", "int8:tensor"])
def test_a_large_operand_gives_the_bits_and_errors_of_the_whole(scheme):
    x, w = tc.random.default_rng(0).normal(size=(8201, 1024)), normal(1024, 9)
    qx, qw = tc.quantize(x, scheme), tc.quantize(w, scheme, 0)
    assert_same(tc.matmul(x, w, precision=scheme), qx @ qw)
    assert_same(tc.matmul(w.T, x.T, precision=scheme), qw.T @ qx.T)
    x[8200] = 1e6
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match=r"index \(8200, "):
        tc.matmul(x, w, precision=scheme, dtype="float16")


MEASURE_PEAK = """
import tensorcore as tc
x, w = tc.broadcast_to(tc.ones(4096), (20_000, 4096)), tc.ones((4096, 2))
before = tc.memory_stats()["allocated_bytes"]
tc.matmul(x, w, precision="mxfp8_e4m3"), tc.matmul(w.T, x.T, precision="int8:32")
print(tc.memory_stats()["peak_bytes"] - before)
"""


@pytest.mark.cpu_only
@pytest.mark.large
def test_a_large_operand_is_not_quantized_whole():
    """Its codes would take 78 MiB."""
    assert int(subprocess.check_output([sys.executable, "-c", MEASURE_PEAK])) < 32 << 20
