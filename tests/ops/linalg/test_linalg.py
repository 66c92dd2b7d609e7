import math

import numpy
import pytest
from array_samples import STORAGES, assert_codes, codes_of, random_shape, random_tensor
from oracle import round_to, values_of

import tensorcore as tc
from tensorcore import linalg

# A format, and that of its results.
FORMATS = [
    ("int4", "float32"),
    ("int32", "float64"),
    ("float8_e4m3fn", "float32"),
    ("bfloat16", "bfloat16"),
    ("float16", "float16"),
    ("float32", "float32"),
    ("float64", "float64"),
]
NORMS = ["fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf]
CALLS = [
    *((name, {}) for name in ("cholesky", "det", "slogdet", "inv", "eigvalsh", "svdvals", "pinv")),
    ("cholesky", {"upper": True}),
    ("qr", {}),
    ("qr", {"mode": "complete"}),
    ("pinv", {"rtol": 0.7}),
    *(("matrix_norm", {"ord": order, "keepdims": order == 1}) for order in NORMS),
]


def definite(seed=0, stack=(2,)):
    """Positive definite matrices of integers that every format above holds."""
    rng = numpy.random.default_rng(seed)
    lower = numpy.tril(rng.integers(-1, 2, (*stack, 4, 4)), -1)
    return lower + lower.mT + numpy.diag([4.0, 5, 6, 7])


def parts(result):
    return result if isinstance(result, tuple) else (result,)


def assert_close(tensor, format, expected, ulps=4):
    assert tensor.dtype is tc.dtype(format)
    assert tensor.shape == expected.shape
    tolerance = ulps * tc.finfo(format).eps * abs(expected).max(initial=0)
    numpy.testing.assert_allclose(
        numpy.reshape(tensor.tolist(), tensor.shape), expected, rtol=0, atol=tolerance
    )


@pytest.mark.parametrize(("format", "result"), FORMATS)
def test_values_and_formats_follow_float64_numpy(format, result):
    values = definite()
    tensor = tc.flip(tc.asarray(values[::-1], dtype=format), axis=0).mT
    for name, options in CALLS:
        with tc.policy(float_dtype="float4_e2m1fn", int_dtype="int2"):
            ours = getattr(linalg, name)(tensor, **options)
        expected = getattr(numpy.linalg, name)(values, **options)
        assert getattr(ours, "_fields", None) == getattr(expected, "_fields", None)
        for part, wanted in zip(parts(ours), parts(expected), strict=True):
            assert_close(part, result, wanted)
    for right in (values[0, 0], values[:1, :, :3]):
        solution = linalg.solve(tensor, tc.asarray(right, dtype=format))
        assert_close(solution, result, numpy.linalg.solve(values, right))


@pytest.mark.parametrize("format", ["float32", "complex64", "complex128"])
def test_factors_rebuild_the_matrix(format):
    values = definite() + (1j * numpy.triu(definite(1), 1) if "complex" in format else 0)
    real = tc.finfo(format).dtype
    u, s, vh = linalg.svd(tc.asarray(values[..., :3], dtype=format), full_matrices=False)
    assert (u.dtype, s.dtype) == (tc.dtype(format), real)
    assert numpy.allclose(u.numpy() * s.numpy()[:, None] @ vh.numpy(), values[..., :3], atol=1e-5)
    hermitian = values + values.mT.conj()
    for function, matrix in [(linalg.eigh, hermitian), (linalg.eig, values)]:
        found = function(tc.asarray(matrix, dtype=format))
        scales, vectors = found.eigenvalues.numpy(), found.eigenvectors.numpy()
        assert numpy.allclose(matrix @ vectors, vectors * scales[:, None], atol=1e-5)


@pytest.mark.parametrize(
    ("format", "result"), [("int4", "complex64"), ("bf16", "complex64"), ("f64", "complex128")]
)
def test_general_eigenvalues_are_complex_whatever_the_data(format, result):
    for matrix, expected in [([[2, 0], [0, 3]], {2, 3}), ([[0, -1], [1, 0]], {1j, -1j})]:
        values = linalg.eigvals(tc.asarray(matrix, dtype=format))
        assert (values.dtype, set(values.tolist())) == (tc.dtype(result), expected)


def test_narrow_complex_formats_are_kept():
    matrix = tc.asarray([[2j, 0], [0, 4]], dtype="complex32")
    assert linalg.inv(matrix).dtype is tc.complex32
    assert linalg.inv(matrix).tolist() == [[-0.5j, 0], [0, 0.25]]
    assert linalg.svdvals(matrix).dtype is tc.float16


def test_a_narrow_result_is_rounded_by_the_policy():
    three = tc.asarray([[3]], dtype="bfloat16")
    for mode in ("up", "down"):
        with tc.policy(rounding=mode):
            assert linalg.inv(three).item() == round_to(numpy.array([1 / 3]), "bfloat16", mode)[0]


def test_lanes_are_separate_matrices():
    values = numpy.stack([definite(0), definite(1), definite(2)], axis=-1)
    laned = tc.asarray(values, dtype="float16x3")
    lanes = [tc.asarray(values[..., lane], dtype="float16") for lane in range(3)]
    vector = tc.asarray([1, 2, 3, 4], dtype="float16")
    calls = [
        *(lambda x, name=name, kw=kw: getattr(linalg, name)(x, **kw) for name, kw in CALLS),
        *(lambda x, n=n: linalg.matrix_power(x, n) for n in (-2, 0, 3)),
        lambda x: linalg.solve(x, vector),
        lambda x: linalg.matrix_rank(x, rtol=tc.asarray([0.1, 0.8])),
        lambda x: linalg.cross(x[..., :3], vector[:3]),
        linalg.eigvals,
        linalg.trace,
    ]
    for call in calls:
        singles = zip(*(parts(call(lane)) for lane in lanes), strict=True)
        for ours, single in zip(parts(call(laned)), singles, strict=True):
            assert ours.dtype is single[0].dtype.with_lanes(3)
            assert numpy.array_equal(ours.numpy(), numpy.stack(single, axis=-1))


def test_matrix_rank():
    assert linalg.matrix_rank(tc.eye(200, dtype="bfloat16")).item() == 200
    matrices = tc.asarray([numpy.diag([4.0, 1, 0])] * 2)
    rank = linalg.matrix_rank(matrices, rtol=tc.asarray([0.1, 0.5]))
    assert (rank.dtype, rank.tolist()) == (tc.int64, [2, 1])
    assert linalg.matrix_rank(tc.zeros((0, 3))).item() == 0


@pytest.mark.parametrize("n", [-3, -1, 0, 1, 2, 5])
def test_matrix_power(n):
    values = definite()
    expected = numpy.linalg.matrix_power(values, n)
    assert_close(linalg.matrix_power(tc.asarray(values, dtype="bf16"), n), "bf16", expected, 1)
    if n >= 0:
        exact = linalg.matrix_power(tc.asarray(values, dtype="int4"), n)
        assert (exact.dtype, exact.tolist()) == (tc.int64, expected.tolist())


@pytest.mark.parametrize("format", STORAGES)
def test_diagonal(format):
    rng = numpy.random.default_rng(0)
    for offset in range(-6, 7):
        tensor = random_tensor(rng, format, random_shape(rng, rng.integers(2, 5)))
        expected = numpy.linalg.diagonal(codes_of(tensor), offset=offset)
        assert_codes(linalg.diagonal(tensor, offset=offset), format, expected)


def test_sums_do_not_overflow_on_the_way():
    assert linalg.trace(tc.full((3, 3), 7, dtype="int4")).item() == 21
    large = tc.asarray([[3 * 2.0**70, 4 * 2.0**70]], dtype="bfloat16")
    assert linalg.matrix_norm(large).item() == 5 * 2.0**70
    a, b = tc.asarray([[300, 301, 0], [301, 302, 0]], dtype="float16")
    assert linalg.cross(a, b).tolist() == [0, 0, -1]


def test_cross_and_outer():
    rng = numpy.random.default_rng(1)
    a, b = random_tensor(rng, "int4", (2, 3, 4)), random_tensor(rng, "int8", (3, 1))
    product = linalg.cross(a, b, axis=-2)
    assert product.dtype is tc.int8
    assert numpy.array_equal(product, numpy.cross(values_of(a), values_of(b), axis=-2).astype("i1"))
    assert linalg.outer(tc.asarray([1, 2]), tc.asarray([3, 4])).tolist() == [[3, 4], [6, 8]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: linalg.inv(x), r"square matrices, but the shape is \(2, 3\)"),
        (lambda x: linalg.svd(x[0]), r"two axes or more, but the shape is \(3,\)"),
        (lambda x: linalg.inv(x[:, :2]), "Singular"),
        (lambda x: linalg.solve(x[:, :2], x[0]), r"\(2, 2\) for the shape \(3,\)"),
        (lambda x: linalg.svd(x + math.inf), "finite"),
        (lambda x: linalg.matrix_rank(x + math.inf), "finite"),
        (lambda x: linalg.qr(x, mode="raw"), "'raw'"),
        (lambda x: linalg.matrix_norm(x, ord=3), "not 3"),
        (lambda x: linalg.cross(x, x, axis=0), r"length 3 at axis -2 of \(2, 3\)"),
        (lambda x: linalg.outer(x, x[0]), r"\(2, 3\) and \(3,\)"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(tc.zeros((2, 3)))
