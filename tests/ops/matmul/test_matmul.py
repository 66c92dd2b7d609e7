"""Products of plain formats against float64 and exact integers."""

import itertools

import numpy as np
import oracle
import pytest
from product_checks import (
    LAYOUTS,
    SHAPES,
    assert_within_bound,
    at_the_edge,
    laid_out,
    large_but,
    sample,
)

import tensorcore as tc

FP8, FP4 = "float8_e4m3fn", "float4_e2m1fn"
NARROW_INTEGERS = [d for d in oracle.INTEGERS if d.bits <= 8]
WIDER_FLOATS = [
    tc.register_float(f"product_e6m{bits}", exponent_bits=6, mantissa_bits=bits)
    for bits in (1, 4, 9)
]


def operands(seed, lhs, rhs, shapes=SHAPES):
    """Each shape in both usual orientations of the right side, and in two layouts by chance."""
    rng = np.random.default_rng(seed)
    for rows, k, columns in shapes:
        a, b = sample(rng, (rows, k), lhs), sample(rng, (k, columns), rhs)
        for layouts in [("rows", "rows"), ("rows", "columns"), *rng.choice(LAYOUTS, (2, 2))]:
            note = f"{lhs} by {rhs}, {rows} x {k} x {columns}, {layouts}"
            yield a, b, laid_out(a, lhs, layouts[0]), laid_out(b, rhs, layouts[1]), note


@pytest.mark.parametrize("dtype", large_but(oracle.REAL, FP4), ids=str)
def test_float32_by_each_format(dtype):
    for a, b, x, y, note in operands(dtype.key, "float32", dtype):
        assert_within_bound(x @ y, a, b, note)
        assert_within_bound(y.T @ x.T, b.T, a.T, note)


@pytest.mark.parametrize("dtype", large_but(oracle.FLOATS, "bfloat16"), ids=str)
def test_each_float_by_itself(dtype):
    roundoff = 2.0**-52 if dtype is tc.float64 else 2.0**-24
    for a, b, x, y, note in operands(dtype.key, dtype, dtype):
        assert_within_bound(x @ y, a, b, note, roundoff)


@pytest.mark.large
def test_random_pairs_of_formats():
    rng = np.random.default_rng(0)
    narrow = [d for d in oracle.REAL if d.bits <= 16]
    for seed in range(60):
        lhs, rhs = rng.choice(oracle.FLOATS), rng.choice(narrow)
        shapes = [tuple(int(2 ** rng.uniform(0, 8)) for _ in range(3))]
        for a, b, x, y, note in operands(seed, lhs, rhs, shapes):
            assert_within_bound(tc.matmul(x, y, dtype="float32"), a, b, note)
            assert_within_bound(tc.matmul(y.T, x.T, dtype="float64"), b.T, a.T, note, 2.0**-52)


@pytest.mark.parametrize(
    "definition",
    [
        (2, 1, 0, "finite"),
        (2, 1, 1, "fn"),
        (3, 1, 3, "fnuz"),
        (5, 1, 15, "ieee"),
        (4, 2, 7, "fn"),
        (3, 4, 2, "finite"),
        (4, 3, 2, "fnuz"),
        (5, 6, 15, "ieee"),
    ],
)
@pytest.mark.large
def test_registered_floats(definition):
    exponent_bits, mantissa_bits, bias, specials = definition
    dtype = tc.register_float(
        f"product_{exponent_bits}_{mantissa_bits}_{specials}",
        exponent_bits=exponent_bits,
        mantissa_bits=mantissa_bits,
        bias=bias,
        specials=specials,
    )
    for a, b, x, y, note in operands(1, dtype, dtype):
        assert_within_bound(x @ y, a, b, note)
    test_every_code_is_read_exactly(dtype)


@pytest.mark.parametrize(
    "dtype", large_but([d for d in oracle.REAL if d.bits <= 8], "int3", "float8_e5m2"), ids=str
)
def test_every_code_is_read_exactly(dtype):
    codes = np.arange(2 if dtype is tc.bool else 1 << dtype.bits)
    values = oracle.decode(codes, dtype).astype(np.float64)
    one = 0 if dtype is not tc.float8_e8m0fnu else 127
    for rows, place in itertools.product((1, 7, 30), (0, 77, 130)):
        table = np.full((len(codes), 131), one)
        table[:, place] = codes
        x = np.zeros((rows, 131), np.float32)
        x[:, place] = 1
        for w in (oracle.from_codes(table, dtype).T, oracle.from_codes(table.T, dtype)):
            np.testing.assert_array_equal(tc.matmul(x, w).numpy()[-1], values)


@pytest.mark.parametrize("specials", ["ieee", "fn", "fnuz", "finite"])
@pytest.mark.large
def test_one_row_reads_every_code_of_every_small_float(specials):
    """Runs of 37 codes start at every bit of a byte, and end beside the next run's first code."""
    for exponent_bits, mantissa_bits, signed in itertools.product(range(1, 7), range(8), (1, 0)):
        if exponent_bits + mantissa_bits + signed > 8 or (specials == "fnuz" and not signed):
            continue
        if mantissa_bits == 0 and (specials == "ieee" or exponent_bits == 1):
            continue
        dtype = tc.register_float(
            f"row_{exponent_bits}_{mantissa_bits}_{signed}_{specials}",
            exponent_bits=exponent_bits,
            mantissa_bits=mantissa_bits,
            specials=specials,
            signed=bool(signed),
        )
        codes = np.arange(1 << dtype.bits)
        for place in (0, 21, 36):
            table = np.ones((len(codes), 37), int)
            table[:, place] = codes
            x = np.eye(1, 37, place, np.float32)
            for w in (oracle.from_codes(table, dtype).T, oracle.from_codes(table.T, dtype)):
                result = tc.matmul(x, w).numpy()[0]
                np.testing.assert_array_equal(result, oracle.decode(codes, dtype), str(dtype))


@pytest.mark.parametrize("specials", ["ieee", "fn", "fnuz", "finite"])
@pytest.mark.parametrize(
    ("exponent_bits", "mantissa_bits", "bias", "signed"),
    [
        (1, 7, 0, True),
        (5, 4, 15, True),
        (3, 8, 40, False),
        (5, 6, 15, True),
        (8, 4, 127, True),
        (7, 6, 127, True),
        (7, 7, 1, True),
        (6, 9, 31, True),
        (2, 14, 1, False),
        (4, 6, -3, True),
        (4, 3, 60, True),
    ],
)
@pytest.mark.large(keep_one_in=12)
def test_every_code_of_a_wider_float(exponent_bits, mantissa_bits, bias, signed, specials):
    if specials == "fnuz" and not signed:
        return
    dtype = tc.register_float(
        f"wider_{exponent_bits}_{mantissa_bits}_{specials}",
        exponent_bits=exponent_bits,
        mantissa_bits=mantissa_bits,
        bias=bias,
        specials=specials,
        signed=signed,
    )
    codes = np.arange(1 << dtype.bits)
    table = np.ones((len(codes), 19), int)
    table[codes, codes % 19] = codes
    with np.errstate(over="ignore"):
        values = oracle.decode(codes, dtype).astype(np.float32)
    for w in (oracle.from_codes(table, dtype).T, oracle.from_codes(table.T, dtype)):
        x = tc.eye(19)
        for result in (x @ w, tc.concat([x[row : row + 1] @ w for row in range(19)])):
            np.testing.assert_array_equal(result.numpy()[codes % 19, codes], values)


@pytest.mark.parametrize("element", ["int3", "uint5", "float8_e3m4", "float8_e5m2fnuz"])
@pytest.mark.parametrize("axis", [0, 1])
def test_few_rows_by_scaled_codes_of_any_width(element, axis):
    rng = np.random.default_rng(10)
    scheme = tc.Scheme(element, block=32, scale="float32", zero_point=element == "uint5")
    w = tc.quantize(rng.standard_normal((67, 171), np.float32), scheme, axis=axis)
    for rows, y in itertools.product((1, 2, 4), (w, w.T)):
        x = rng.standard_normal((rows, y.shape[0]), np.float32)
        assert_within_bound(tc.matmul(x, y), x, y.dequantize().numpy())


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [(d, d) for d in NARROW_INTEGERS]
    + [("int8", "int4"), ("uint8", "int2"), ("int4", "int8"), ("uint4", "uint8"), ("bool", "int8")],
    ids=str,
)
@pytest.mark.large
def test_narrow_integers_are_exact(lhs, rhs):
    for a, b, x, y, note in operands(2, lhs, rhs):
        result = x @ y
        assert result.dtype is tc.int32
        np.testing.assert_array_equal(result.numpy(), a @ b, note)


@pytest.mark.parametrize(
    "dtype", [*NARROW_INTEGERS, FP4, "float6_e2m3fn", "float6_e3m2fn"], ids=str
)
@pytest.mark.large
def test_extreme_values_do_not_saturate(dtype):
    info = tc.iinfo(dtype) if oracle.is_integer(dtype) else tc.finfo(dtype)
    ends, k = np.array([info.min, info.max], np.float64), 9000
    for rows, layout in itertools.product((2, 26), ("rows", "columns")):
        a = np.resize(ends, rows)[:, None].repeat(k, 1)
        b = np.resize(ends, 18)[None].repeat(k, 0)
        result = laid_out(a, dtype, "rows") @ laid_out(b, dtype, layout)
        if oracle.is_integer(dtype):
            np.testing.assert_array_equal(result.numpy(), a @ b)
        else:
            assert_within_bound(result, a, b)


@pytest.mark.parametrize(
    ("lhs", "rhs", "result"),
    [
        ("int16", "int16", "int16"),
        ("int16", "int8", "int16"),
        ("uint16", "uint16", "uint16"),
        ("int32", "int4", "int32"),
        ("uint32", "int32", "int64"),
        ("int64", "int64", "int64"),
        ("uint64", "uint8", "uint64"),
    ],
)
@pytest.mark.large
def test_wide_integers_wrap_as_in_numpy(lhs, rhs, result):
    for a, b, x, y, note in operands(3, lhs, rhs):
        assert (x @ y).dtype is tc.dtype(result)
        np.testing.assert_array_equal((x @ y).numpy(), (a @ b).astype(result), note)
        np.testing.assert_array_equal(tc.matmul(x, y, dtype="int64").numpy(), a @ b, note)


def test_bool_products_are_logical():
    rng = np.random.default_rng(4)
    for rows, k, columns in SHAPES:
        a, b = rng.random((rows, k)) < k**-0.5, rng.random((k, columns)) < k**-0.5
        np.testing.assert_array_equal(tc.matmul(a, b).numpy(), a @ b, strict=True)
        np.testing.assert_array_equal(tc.matmul(a, b, dtype="int32").numpy(), a.astype(int) @ b)


def test_small_integer_dots_do_not_wrap():
    def square(values, dtype):
        x = tc.asarray(values, dtype=dtype)
        results = [x @ x, tc.vecdot(x, x), tc.tensordot(x, x, axes=1)]
        assert {(r.dtype, r.shape, r.item()) for r in results} == {(tc.int32, (), (x @ x).item())}
        return (x @ x).item()

    assert square([7] * 4, "int4") == 196
    assert square([100] * 2, "int8") == 20000
    assert square([127] * 32, "int8") == 516128
    assert square([-128] * 64, "int8") == 1048576


@pytest.mark.parametrize("rows", [1, 3, 25])
@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.large
def test_a_sum_past_int32_raises(rows, layout):
    k = 1 << 17
    a = np.full((rows, k), -128, np.int8)
    b = np.ones((k, 17), np.int8)
    b[:, 5] = -128
    x, y = tc.asarray(a), laid_out(b, "int8", layout)
    out = tc.zeros((rows, 17), dtype="int32")
    with pytest.raises(OverflowError, match=r"2147483648 at index \(0, 5\).*dtype=tc\.int64"):
        tc.matmul(x, y, out=out)
    assert not out.numpy().any()
    assert tc.matmul(x, y, dtype=tc.int64)[-1, 4:6].tolist() == [-(2**24), 2**31]
    assert (x[:, 1:] @ y[1:])[-1, 5].item() == 2**31 - 2**14


def test_a_sum_may_pass_int32_on_its_way():
    x = tc.asarray(np.full(600_000, 127, np.int8))
    y = tc.asarray(np.repeat(np.array([127, -127], np.int8), 300_000))
    assert (x @ y).item() == 0
    with pytest.raises(OverflowError, match="does not fit int8"):
        tc.matmul(x[:2], x[:2], dtype="int8")


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", FP4, "int8"])
@pytest.mark.large
def test_deep_sums(dtype):
    for a, b, x, y, note in operands(
        5, dtype, dtype, [(1, 40_001, 1), (3, 17_000, 5), (26, 9001, 25)]
    ):
        assert_within_bound(tc.matmul(x, y, dtype="float32"), a, b, note)


@pytest.mark.large
def test_a_long_float32_sum_keeps_growing():
    ones = np.broadcast_to(np.float32(1), (1 << 25) + 4)
    assert tc.vecdot(ones, ones).item() == 2**25 + 4


@pytest.mark.parametrize(
    "dtype", large_but(["float64", "float32", "float16", "bfloat16", FP8, "float8_e5m2"], "float16")
)
def test_nan_and_infinity_reach_only_their_own_sums(dtype):
    for a, b, _, _, note in operands(6, dtype, dtype):
        a, b = a.copy(), b.copy()
        a[0, -1], b[-1, -1], b[0, 0] = 0, np.inf, np.nan
        b = oracle.round_to(b, dtype)
        with np.errstate(invalid="ignore"):
            expected = np.einsum("ik,kj->ij", a, b)
        for layout in ("rows", "columns"):
            result = oracle.values_of(laid_out(a, dtype, "padded") @ laid_out(b, dtype, layout))
            for special in (np.isnan, np.isposinf, np.isneginf):
                np.testing.assert_array_equal(special(result), special(expected), note)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "bfloat16", FP8, FP4, "float6_e2m3fn", "complex64"]
)
@pytest.mark.cpu_only
def test_the_same_bits_at_any_thread_count(dtype):
    rng = np.random.default_rng(7)
    for lhs, rhs in [
        ((610, 200), (200, 150)),
        ((1, 700), (700, 1201)),
        ((1201, 700), (700, 5)),
        ((1, 200_000), (200_000, 1)),
        ((25, 20_000), (20_000, 25)),
        ((16, 1100), (1100, 1000)),
        ((3000, 4, 5), (3000, 5, 6)),
    ]:
        x = tc.asarray(rng.standard_normal(lhs, np.float32)).astype(dtype)
        for layout in ("rows", "columns"):
            y = laid_out(rng.standard_normal(rhs, np.float32), dtype, layout)
            results = {tc.policy(threads=n)(tc.matmul)(x, y).tobytes() for n in (1, 2, 3, 16)}
            assert len(results) == 1, (lhs, rhs, layout)


@pytest.mark.parametrize(("lhs", "rhs"), [("float32", "float32"), (FP4, FP4), ("int8", "int8")])
@pytest.mark.large
def test_several_tiles_each_way(lhs, rhs):
    for a, b, x, y, note in operands(8, lhs, rhs, [(601, 70, 611), (20, 40, 2500), (5, 20, 9000)]):
        assert_within_bound(tc.matmul(x, y, dtype="float32"), a, b, note)


@pytest.mark.parametrize(
    "dtype",
    [
        "float64",
        "float32",
        "float16",
        "bfloat16",
        FP8,
        FP4,
        "int16",
        "int8",
        "int4",
        "int3",
        "int1",
        "uint7",
        "float6_e3m2fn",
        "float8_e5m2fnuz",
        "float8_e8m0fnu",
        *WIDER_FLOATS,
    ],
    ids=str,
)
@pytest.mark.cpu_only
def test_nothing_outside_an_operand_is_touched(dtype):
    rng = np.random.default_rng(9)
    shapes = [*SHAPES, (2, 129, 64), (2, 1100, 3)]
    for (rows, k, columns), side in itertools.product(shapes, (0, 1)):
        w = tc.asarray(sample(rng, (k, columns), dtype)).astype(dtype)
        for lhs in (dtype, "float32"):
            x = tc.asarray(sample(rng, (rows, k), lhs)).astype(lhs)
            for y, guarded in [(w, at_the_edge(w, side)), (w.T.copy().T, at_the_edge(w.T, side).T)]:
                expected = x @ y
                out = at_the_edge(tc.zeros_like(expected), side)
                assert (
                    tc.matmul(at_the_edge(x, side), guarded, out=out).tobytes()
                    == expected.tobytes()
                )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float8_e5m2"])
@pytest.mark.parametrize("columns", [2, 5, 19])
def test_a_deep_product_ignores_what_lies_beside_its_few_columns(dtype, columns):
    rng = np.random.default_rng(columns)
    x, w = rng.integers(-2, 3, (3, 1100)), np.full((1100, columns + 2), np.nan)
    w[:, :columns] = rng.integers(-2, 3, (1100, columns))
    product = tc.asarray(x, "float32") @ tc.asarray(w).astype(dtype)[:, :columns]
    assert product.tolist() == (x @ w[:, :columns]).tolist()


@pytest.mark.parametrize("dtype", ["int4", "int3", "float6_e3m2fn", "float8_e4m3fn", "int64"])
@pytest.mark.parametrize("columns", [4, 7, 64, 65])
def test_deep_narrow_products_of_decoded_weights(dtype, columns):
    w = np.random.default_rng(columns).integers(-2, 3, (1101, columns))
    x = tc.asarray(w).astype(dtype)
    assert (x[:, :7].T @ x).tolist() == (w[:, :7].T @ w).tolist()
