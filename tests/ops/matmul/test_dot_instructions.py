"""What the sets with byte and bfloat16 dot instructions could get wrong. Every set must pass."""

import numpy as np
import pytest
from product_checks import laid_out, sample

import tensorcore as tc

pytestmark = pytest.mark.cpu_only

LAYOUTS = ("rows", "columns")


def float32_sums(a, b, lhs="bfloat16", rhs="bfloat16", layout="rows"):
    x, y = laid_out(a, lhs, "rows"), laid_out(b, rhs, layout)
    return tc.matmul(x, y, dtype="float32").numpy()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("small", "other"),
    [
        (2.0**-133, 2.0**100),  # a subnormal operand
        (2.0**-70, 2.0**-70),  # subnormal products
    ],
)
def test_bfloat16_subnormals_are_kept(small, other, layout):
    a, b = np.full((20, 71), small), np.full((71, 90), other)
    for x, y in [(a, b), (b.T, a.T)]:
        assert (float32_sums(x, y, layout=layout) == 71 * small * other).all()


@pytest.mark.parametrize("exponent", [-55, -56, -57, -58])
def test_bfloat16_sums_may_cancel_to_their_last_bit(exponent):
    """(1 + e)^2 - (1 + 2e) leaves e^2, which is subnormal once the operands are under 2^-56."""
    a, b = np.zeros((20, 40)), np.zeros((40, 30))
    a[:, 6], b[6], a[:, 7], b[7] = 1 + 2**-7, 1 + 2**-7, -1, 1 + 2**-6
    sums = float32_sums(a * 2.0**exponent, b * 2.0**exponent)
    assert (sums == 2.0 ** (2 * exponent - 14)).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(13, 37, 70), (50, 1025, 333), (130, 95, 1100)])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2"])
def test_narrow_floats_give_the_bits_of_float32_operands(dtype, shape, layout):
    """Blocks choose their instructions by their values, and threads choose the blocks."""
    rng, (rows, k, columns) = np.random.default_rng(0), shape
    a, b = sample(rng, (rows, k), "bfloat16"), sample(rng, (k, columns), dtype)
    for in_a, in_b in [(1, 1), (2.0**-130, 1), (1, 2.0**-130), (np.inf, np.inf)]:
        a[-1, -1], b[0, -1] = in_a, in_b
        x, y = laid_out(a, "bfloat16", "rows"), laid_out(b, dtype, layout)
        wide = x.astype("float32") @ laid_out(np.asarray(y.astype("float64")), "float32", layout)
        for threads in (1, 3):
            with tc.policy(threads=threads):
                np.testing.assert_array_equal(tc.matmul(x, y, dtype="float32"), wide)


def test_scales_with_more_bits_than_bfloat16_are_not_rounded():
    scheme = tc.Scheme("float8_e4m3fn", block=32, scale="float32")
    w = tc.quantize(np.random.default_rng(1).standard_normal((64, 64), np.float32), scheme)
    one = tc.eye(64, dtype="bfloat16")
    for sums in (tc.matmul(one, w, dtype="float32"), tc.matmul(w, one, dtype="float32")):
        np.testing.assert_array_equal(sums, w.dequantize())


@pytest.mark.parametrize("lhs", ["int8", "uint8", "uint7", "int4"])
@pytest.mark.parametrize("rhs", ["int8", "uint7", "uint8"])
def test_every_pair_of_bytes(lhs, rhs):
    a, b = (np.arange(tc.iinfo(name).min, tc.iinfo(name).max + 1) for name in (lhs, rhs))
    a, b = a[:, None].repeat(67, 1), b[None].repeat(67, 0)
    for layout in LAYOUTS:
        result = laid_out(a, lhs, layout) @ laid_out(b, rhs, layout)
        np.testing.assert_array_equal(result.numpy(), a @ b)


@pytest.mark.parametrize("rows", ["int8", "uint8", "uint7"])
@pytest.mark.parametrize("weights", ["int8", "uint8"])
@pytest.mark.parametrize("shape", [(1, 20_001, 27), (2, 128, 8), (3, 5000, 50), (5, 63, 29)])
def test_a_few_rows_of_bytes(rows, weights, shape):
    rng = np.random.default_rng(3)
    a, b = sample(rng, shape[:2], rows), sample(rng, shape[1:], weights)
    x, y = laid_out(a, rows, "padded"), laid_out(b, weights, "columns")
    np.testing.assert_array_equal((x @ y).numpy(), a @ b)
    np.testing.assert_array_equal((y.T @ x.T).numpy(), (a @ b).T)


def test_a_search_allows_for_what_byte_queries_lose():
    """The nearest rows are so only in columns that round to zero in an int8 query."""
    rows = np.zeros((3000, 128), np.float32)
    rows[:, 0] = np.random.default_rng(2).uniform(-30, 30, 3000)
    rows[-3:, 0], rows[-3:, 1:] = 0, 127
    queries = np.full((20, 128), 0.49, np.float32)
    queries[:, 0] = 127
    with tc.policy(threads=1):  # more would share out the queries, and a few are int16
        _, indices = tc.FlatIndex(rows, "inner_product").search(queries, 3)
    assert indices.tolist() == [[2997, 2998, 2999]] * 20


@pytest.mark.parametrize("weights", ["int8", "uint8"])
@pytest.mark.parametrize("rows", [1, 2, 3, 103])
def test_bytes_at_the_edges_of_vectors_and_panels(rows, weights):
    """103 rows are several blocks of the lhs, which share the column sums of one rhs."""
    rng = np.random.default_rng(rows)
    for k in (40, 64, 65, 127, 200, 2100):
        for columns in (7, 9, 25, 65, 80, 81, 600):
            x = rng.integers(-128, 128, (rows, k)).astype("int8")
            w = rng.integers(0, 256, (columns, k)).astype(weights)
            expected = x.astype("float64") @ w.T.astype("float64")
            assert np.array_equal((tc.asarray(x) @ tc.asarray(w).T).numpy(), expected), (k, columns)
