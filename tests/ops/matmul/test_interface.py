"""The interface of `matmul`, `vecdot` and `tensordot`: shapes, formats, `out` and errors."""

import numpy as np
import oracle
import pytest
from product_checks import SHAPES, assert_within_bound, laid_out, relative_error, sample

import tensorcore as tc

FP8, FP4 = "float8_e4m3fn", "float4_e2m1fn"


def whole(shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape)


@pytest.mark.parametrize("dtype", ["float32", "int4", "int64", FP4])
@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((4, 5), (5,)),
        ((40,), (2, 3, 40, 9)),
        ((2, 3, 9, 40), (40,)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((3, 20, 40), (40, 30)),
        ((20, 40), (3, 40, 30)),
        ((1, 40), (7, 40, 1)),
        ((2, 1, 20, 40), (1, 3, 40, 30)),
        ((1500, 3, 3), (1500, 3, 3)),
        ((2, 1500, 3), (2, 3, 4)),
        ((0, 5), (5, 3)),
        ((4, 5), (5, 0)),
        ((4, 0), (0, 3)),
        ((40, 0), (0, 700)),
        ((0,), (0,)),
        ((0, 4, 5), (1, 5, 3)),
    ],
)
def test_shapes_follow_numpy(lhs, rhs, dtype):
    a, b = whole(lhs), whole(rhs, 1)
    result = tc.asarray(a).astype(dtype) @ tc.asarray(b).astype(dtype)
    assert result.shape == (a @ b).shape
    np.testing.assert_array_equal(result.numpy(), a @ b)


def test_broadcast_and_permuted_batches():
    a, b = whole((3, 4, 20, 50)).astype(np.float32), whole((50, 3, 4, 21)).astype(np.float32)
    for x, y in [
        (a.transpose(1, 0, 2, 3), b.transpose(2, 1, 0, 3)),
        (a[::-1, :, ::2], b[:, 0, 0]),
        (np.broadcast_to(a[0, 0, 0], (30, 50)), np.broadcast_to(b[0, 0, 0], (50, 21))),
        (np.broadcast_to(a[0, 0, :, :1], (20, 50)), np.broadcast_to(b[:, 0, 0, :1], (50, 9))),
    ]:
        np.testing.assert_array_equal(tc.matmul(x, y).numpy(), x @ y)


@pytest.mark.parametrize(
    ("lhs", "rhs", "result"),
    [
        ("bfloat16", "bfloat16", "bfloat16"),
        ("bfloat16", "float16", "float32"),
        ("float16", FP8, "float16"),
        ("bfloat16", "int4", "bfloat16"),
        ("float16", "int64", "float16"),
        ("float64", FP4, "float64"),
        (FP8, FP8, "float32"),
        (FP4, "int8", "float32"),
        ("uint8", "int3", "int32"),
        ("int16", "uint8", "int16"),
        ("bool", "bool", "bool"),
        ("complex64", "float64", "complex128"),
        ("complex64", "int8", "complex64"),
    ],
)
def test_result_formats(lhs, rhs, result):
    x, y = tc.ones((2, 2), dtype=lhs), tc.ones((2, 2), dtype=rhs)
    with tc.policy(float_dtype="float64", int_dtype="int8"):
        assert (x @ y).dtype is (y @ x).dtype is tc.vecdot(x, y).dtype is tc.dtype(result)


def test_no_operand_is_rounded():
    big = tc.asarray([2**24 + 1, 2**24], dtype="int32")
    assert (big @ tc.asarray([1, -1], dtype="float32")).item() == 1
    fine = tc.asarray([1 + 2**-20, 1], dtype="float32")
    assert tc.matmul(fine, tc.asarray([1, -1], dtype="bfloat16"), dtype="bf16").item() == 2**-20


@pytest.mark.parametrize("rounding", ["nearest_even", "up", "toward_zero"])
@pytest.mark.parametrize("dtype", ["bfloat16", FP8, "float6_e3m2fn"])
def test_narrow_results_follow_the_policy(dtype, rounding):
    for rows, k, columns in SHAPES:
        a, b = whole((rows, k)).astype(np.float32), whole((k, columns), 1) / np.float32(8)
        with tc.policy(rounding=rounding, overflow="saturate"):
            result = tc.matmul(a, b.astype(np.float32), dtype=dtype)
        expected = oracle.round_to(a @ b, dtype, rounding, "saturate")
        np.testing.assert_array_equal(oracle.values_of(result), expected)


def test_stochastic_results_are_unbiased_and_ignore_threads():
    x = tc.full((301, 1), 1 + 2**-9, dtype="float32")
    results = []
    for threads in (1, 5):
        tc.random.seed(0)
        with tc.policy(rounding="stochastic", threads=threads):
            results.append(tc.matmul(x, tc.ones((1, 703)), dtype="bfloat16"))
    assert results[0].tobytes() == results[1].tobytes()
    assert np.mean(oracle.values_of(results[0]) > 1) == pytest.approx(0.25, abs=0.005)


def test_the_policy_can_refuse_a_float_that_overflows():
    x = tc.asarray([[1], [300]], dtype="float16")
    assert (x @ x.T)[1, 1].item() == np.inf
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match=r"90000.*\(1, 1\)"):
        x @ x.T


@pytest.mark.parametrize("dtype", ["float32", "float6_e3m2fn"])
@pytest.mark.parametrize("layout", ["rows", "columns", "padded", "reversed"])
def test_out_may_be_any_view(layout, dtype):
    for rows, k, columns in SHAPES:
        a, b = (whole(s).astype(np.float32) for s in ((rows, k), (k, columns)))
        out = laid_out(np.ones((rows, columns)), dtype, layout)
        assert tc.matmul(a, b, dtype=dtype, out=out) is out
        np.testing.assert_array_equal(oracle.values_of(out), oracle.round_to(a @ b, dtype))


@pytest.mark.cpu_only
def test_out_leaves_its_neighbours_alone():
    a, b = whole((21, 30)).astype(np.float32), whole((30, 19)).astype(np.float32)
    memory = np.full(21 * 19 + 200, 7, np.float32)
    tc.matmul(a, b, out=tc.asarray(memory[100:-100].reshape(21, 19)))
    np.testing.assert_array_equal(memory, np.pad((a @ b).ravel(), 100, constant_values=7))


def test_out_may_overlap_an_operand():
    a = whole((600, 600)).astype(np.float32)
    x = tc.asarray(a.copy())
    same = x
    x @= x
    assert x is same
    np.testing.assert_array_equal(x.numpy(), a @ a)


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 1e-6), ("complex128", 1e-14)])
def test_complex(dtype, tolerance):
    rng = np.random.default_rng(0)
    for rows, k, columns in SHAPES:
        a, b = (rng.standard_normal((*s, 2)) @ [1, 1j] for s in ((rows, k), (k, columns)))
        a, b = a.astype(dtype), b.astype(dtype)
        for x, y in [(a, b), (a.real.copy(), b), (a, b.imag.copy()), (b.T, a.T)]:
            assert relative_error(tc.matmul(x, y), x.astype(complex) @ y) < tolerance
        for x, y in [(a, b[:, 0]), (a.real, b[:, 0]), (a, b[:, 0].real)]:
            assert relative_error(tc.vecdot(x, y), np.vecdot(x.astype(complex), y)) < 4 * tolerance
        expected = np.vecdot(a.astype(complex), a[::-1], axis=0)
        assert relative_error(tc.vecdot(a, a[::-1], axis=0), expected) < 4 * tolerance
    assert tc.matmul([2.0], [3.0], dtype=dtype).item() == 6


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("rows", [(), (1,), (3,), (16,)])
def test_few_complex_rows_by_a_large_matrix(dtype, rows):
    a = (whole((*rows, 131, 2)) @ [1, 1j]).astype(dtype)
    b = (whole((131, 150, 2), 1) @ [1, 1j]).astype(dtype)
    for weights in (b, np.asfortranarray(b), b[:, ::2], b[::-1, 3:], np.asfortranarray(b)[:, ::-1]):
        for x, y in [(a, weights), (weights.T, a.T)]:
            result = tc.matmul(x, y)
            assert result.dtype is tc.dtype(dtype)
            np.testing.assert_array_equal(result.numpy(), x @ y, strict=True)
    with pytest.raises(ValueError, match="131 and 130"):
        tc.matmul(a, b[1:])


def test_few_complex_rows_obey_the_precision():
    fine, ones = np.full(128, 1 + 2**-12 + 1j, "complex64"), np.ones((128, 128), "complex64")
    for weights in (ones, ones.T):
        assert (tc.matmul(fine, weights, precision="tf32").numpy() == 128 + 128j).all()
        assert (tc.matmul(fine, weights).numpy() == 128 + 2**-5 + 128j).all()


def test_lanes_multiply_lane_by_lane():
    a, b = whole((2, 20, 30, 4)), whole((30, 5, 4), 1)
    x, y = tc.asarray(a, dtype="int4x4"), tc.asarray(b, dtype="int8x4")
    assert (x @ y).dtype is tc.dtype("int32x4")
    np.testing.assert_array_equal((x @ y).numpy(), np.einsum("bikl,kjl->bijl", a, b))
    single = x @ tc.asarray(b[..., 0], dtype="float32")
    np.testing.assert_array_equal(single.numpy(), np.einsum("bikl,kj->bijl", a, b[..., 0]))
    np.testing.assert_array_equal(tc.vecdot(x, x).numpy(), (a * a).sum(2))
    with pytest.raises(TypeError, match="lanes"):
        x @ tc.asarray(b[..., :2], dtype="int8x2")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4"])
@pytest.mark.parametrize(
    ("lhs", "rhs", "axis"),
    [
        ((7,), (7,), -1),
        ((2000, 9), (2000, 9), -1),
        ((30, 700), (30, 700), -1),
        ((700, 30), (700, 30), 0),
        ((700, 30), (700, 1), -2),
        ((2, 11, 2500), (11, 2500), -2),
        ((9000, 9), (9000, 9), 0),
        ((40,), (3, 50, 40), -1),
        ((5, 1, 40), (6, 40), -1),
        ((4, 300, 5), (300, 5), -2),
        ((3, 0), (3, 0), -1),
    ],
)
def test_vecdot(lhs, rhs, axis, dtype):
    a, b = whole(lhs), whole(rhs, 1)
    x, y = tc.asarray(a).astype(dtype), tc.asarray(b).astype(dtype)
    result = tc.vecdot(x, y, axis=axis, dtype="float32")
    np.testing.assert_array_equal(
        result.numpy(), np.vecdot(a, b, axis=axis).astype("f"), strict=True
    )


@pytest.mark.parametrize(
    ("lhs", "rhs", "axes"),
    [
        ((3, 4, 5), (4, 5, 6), 2),
        ((3, 4), (5,), 0),
        ((), (), 0),
        ((3, 4, 5), (5, 2), 1),
        ((3, 4, 5), (4, 3, 2), ([1, 0], [0, 1])),
        ((3, 4, 5), (2, 4), (-2, 1)),
        ((3, 0), (0, 2), 1),
        ((3, 4), (3, 4), 2),
    ],
)
def test_tensordot(lhs, rhs, axes):
    a, b = whole(lhs), whole(rhs, 1)
    expected = np.tensordot(a, b, axes).astype(np.int32)
    x, y = tc.asarray(a, dtype="int4"), tc.asarray(b, dtype="int5")
    np.testing.assert_array_equal(tc.tensordot(x, y, axes=axes).numpy(), expected, strict=True)
    out = tc.zeros(expected.shape, dtype="int32")
    assert tc.tensordot(x, y, axes=axes, out=out) is out
    np.testing.assert_array_equal(out.numpy(), expected)


def test_other_arrays_are_taken_on_either_side():
    a = sample(np.random.default_rng(0), (3, 3), "float32")
    assert_within_bound(a.tolist() @ tc.asarray(a, dtype="float32"), a, a)
    assert_within_bound(tc.asarray(a) @ a, a, a)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x @ x, ValueError, r"\(2, 3\) and \(2, 3\).*lengths 3 and 2"),
        (lambda x: x @ 2.0, ValueError, "needs an axis"),
        (lambda x: tc.ones((2, 1, 3)) @ tc.ones((3, 3, 1)), ValueError, "do not broadcast"),
        (lambda x: tc.vecdot(x, x[:, :1]), ValueError, "lengths 3 and 1"),
        (lambda x: tc.vecdot(x, x[0], axis=-2), ValueError, "out of bounds"),
        (lambda x: tc.tensordot(x, x, axes=1), ValueError, "differ in length"),
        (lambda x: tc.tensordot(x, x, axes=3), ValueError, "3 axes"),
        (lambda x: tc.tensordot(x, x, axes=([0, 0], [0, 1])), ValueError, "repeat"),
        (lambda x: tc.matmul(x, x.T, dtype="int32"), TypeError, "int32 cannot hold"),
        (lambda x: tc.matmul(x, x.T, precision="half"), ValueError, "precision"),
        (lambda x: tc.matmul(x, x.T, out=tc.ones((2, 3))), ValueError, "out has the shape"),
        (lambda x: tc.matmul(x, x.T, out=tc.ones((2, 2), dtype="f16")), TypeError, "out has"),
        (lambda x: tc.matmul(x, x.T, out=np.ones((2, 2))), TypeError, "must be a tensor"),
        (
            lambda x: tc.matmul(x, x.T, out=tc.broadcast_to(tc.ones(2), (2, 2))),
            ValueError,
            "read-only",
        ),
        (lambda x: x.astype("uint64") @ x.T.astype("int8"), TypeError, "no integer format"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(tc.ones((2, 3)))
