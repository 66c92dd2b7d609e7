"""Each way of forming a product on a GPU, against exact values. The default device is the CPU."""

import itertools

import numpy as np
import oracle
import pytest
from plane_oracle import UNNAMED, plane_values, random_tensor
from product_checks import LAYOUTS, assert_within_bound, laid_out, sample

import tensorcore as tc
from tensorcore._backend.cuda.matmul import compute_types, dispatch, gemm, launches, tf32
from tensorcore._backend.cuda.runtime import launch

FP8, FP4 = "float8_e4m3fn", "float4_e2m1fn"
SCHEMES = {
    "mxfp4": "mxfp4",
    "nvfp4": "nvfp4",
    "mxint8": "mxint8",
    "mxfp6": "mxfp6_e2m3",
    "from zero": tc.Scheme("uint4", block=64, scale="float16", zero_point=True),
    "by 24": tc.Scheme("int4", block=24, scale="bfloat16"),
    "by 5": tc.Scheme("int3", block=5, scale="float32"),
    "rows": tc.Scheme("int8", block="row", scale="float32"),
    "tensor": tc.Scheme(FP8, block="tensor", scale="float32"),
    "times 0.375": tc.Scheme(FP4, block=16, scale=FP8, tensor_scale=0.375),
}


@pytest.fixture
def launched(gpu, monkeypatch):
    """The names of the kernels that run."""
    names, function_of = [], launch._function
    monkeypatch.setattr(launch, "_function", lambda k, g: names.append(k.name) or function_of(k, g))
    return names


@pytest.fixture
def uncached(monkeypatch):
    """For tests that change what a plan rests on."""
    monkeypatch.setattr(dispatch, "plan_for", dispatch.plan_for.__wrapped__)


def placed(values, dtype, layout, gpu):
    with tc.policy(device=gpu):
        return laid_out(values, dtype, layout)


def whole(shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape)


def quantized(shape, scheme, axis, gpu):
    """On the GPU; and its values."""
    rng = np.random.default_rng(axis)
    values = rng.standard_normal(shape) * np.exp(rng.standard_normal(shape))
    q = tc.quantize(values.astype(np.float32), scheme, axis=axis)
    return q.to_device(gpu), q.dequantize("float64").numpy()


def small_floats():
    for specials, (exponent_bits, mantissa_bits, bias), signed in itertools.product(
        ("ieee", "fn", "fnuz", "finite"), [(2, 2, 0), (7, 1, 90), (3, 8, -2)], (True, False)
    ):
        if signed or specials == "fn":
            yield tc.register_float(
                f"gemv_{exponent_bits}_{specials}_{signed:d}",
                exponent_bits=exponent_bits,
                mantissa_bits=mantissa_bits,
                bias=bias,
                specials=specials,
                signed=signed,
            )


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_gemv_kernels_decode_every_code_at_every_place(layout, gpu, launched):
    for dtype in [*(d for d in oracle.REAL if d.bits <= 16), *small_floats()]:
        count = 2 if dtype is tc.bool else 1 << dtype.bits
        codes = np.resize(
            np.arange(count)[:: max(1, count // 256) | 1][::-1], max(64, min(count, 256))
        )
        # One code in each column, at a place that moves, among codes of finite values.
        for k in (160, 131) if layout == "columns" else (32,):
            table = np.full((k, len(codes)), 127 if dtype is tc.float8_e8m0fnu else 0)
            table[np.arange(len(codes)) * 7 % k, np.arange(len(codes))] = codes
            stored = oracle.from_codes(table if layout == "rows" else table.T, dtype).to_device(gpu)
            launched.clear()
            result = np.ones(k, np.float32) @ (stored if layout == "rows" else stored.T)
            if dtype is not tc.float32:
                assert launched == ["gemv_nn" if layout == "rows" else "gemv_nt"]
            expected = oracle.decode(table, dtype).astype(np.float64).sum(0)
            tolerance = 1e-5 if dtype is tc.float8_e8m0fnu else 0
            np.testing.assert_allclose(result.numpy(), expected, tolerance, err_msg=str(dtype))


@pytest.mark.parametrize(
    ("lhs", "rhs"), [("float32", FP4), ("bfloat16", "int7"), ("int8", "uint8")]
)
@pytest.mark.parametrize(
    ("rows", "k", "columns"), [(1, 8300, 65), (2, 224, 288), (3, 131, 67), (11, 1100, 64)]
)
def test_gemv_at_their_edges(lhs, rhs, rows, k, columns, gpu, launched):
    rng = np.random.default_rng(0)
    a, b = sample(rng, (rows, k), lhs), sample(rng, (k, columns), rhs)
    x = placed(a, lhs, "reversed", gpu)
    for layout, kernel in [("padded", "gemv_nn"), ("columns", "gemv_nt")]:
        y = placed(b, rhs, layout, gpu)
        launched.clear()
        result = (y.T @ x.T).T if rows == 3 else x @ y
        assert launched[0] == kernel
        if lhs == "int8":
            np.testing.assert_array_equal(result.numpy(), a @ b)
        else:
            assert_within_bound(result, a, b, layout)


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
@pytest.mark.parametrize("axis", [0, 1])
def test_block_scales_in_every_kernel(scheme, axis, gpu):
    q, values = quantized((70, 133), scheme, axis, gpu)
    rng = np.random.default_rng(0)
    for (w, exact), (rows, dtype) in itertools.product(
        [(q, values), (q.T, values.T)], [(2, "float32"), (17, "float32"), (17, "bfloat16")]
    ):
        a = sample(rng, (rows, w.shape[0]), dtype)
        result = tc.matmul(placed(a, dtype, "rows", gpu), w, dtype="float32")
        assert_within_bound(result, a, exact, f"{rows} rows of {dtype} by {w}")


@pytest.mark.parametrize(
    "scheme", ["q4_k", "q3_k", "iq4_xs", "e4m3fn:8x32", "uint8:row:offset", "tiles with offsets"]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_codebooks_offsets_super_scales_and_tiles_in_every_kernel(scheme, axis, gpu, launched):
    q = random_tensor(UNNAMED.get(scheme, scheme), (70, 290) if axis else (290, 70), axis)
    values, q, rng = plane_values(q), q.to_device(gpu), np.random.default_rng(0)
    for (w, exact), rows in itertools.product([(q, values), (q.T, values.T)], [2, 17]):
        a = sample(rng, (rows, w.shape[0]), "float32")
        result = placed(a, "float32", "rows", gpu) @ w
        assert_within_bound(result, a, exact, f"{rows} rows by {w}")
    assert "pack_operand" in launched
    assert {"gemv_nt", "gemv_nn"} & set(launched) or scheme == "tiles with offsets"


@pytest.mark.parametrize("scheme", ["nvfp4", SCHEMES["from zero"], SCHEMES["rows"]], ids=str)
@pytest.mark.parametrize("axis", range(3))
def test_blocks_along_any_axis_of_a_batch(scheme, axis, gpu):
    q, values = quantized((18, 9, 20), scheme, axis, gpu)
    for shape in [(20, 10), (18, 20, 2), (2, 18, 20, 30)]:
        b = whole(shape)
        result = tc.matmul(q, placed(b, "bfloat16", "rows", gpu), dtype="float32")
        assert_within_bound(result, values, b, str(shape))


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ("float32", "float32"),
        ("float16", "float16"),
        ("bfloat16", FP4),
        (FP8, "int5"),
        ("float64", "int32"),
        ("int8", "int8"),
        ("uint8", "int4"),
        ("uint8", "uint8"),
        ("bool", "int2"),
        ("int16", "uint32"),
    ],
)
def test_gemm_in_every_layout(lhs, rhs, gpu):
    rng = np.random.default_rng(1)
    for (rows, k, columns), first, second in zip(
        itertools.cycle([(20, 36, 24), (67, 21, 18)]),
        LAYOUTS * 2,
        sorted(LAYOUTS * 2),
        strict=False,
    ):
        a, b = sample(rng, (rows, k), lhs), sample(rng, (k, columns), rhs)
        result = placed(a, lhs, first, gpu) @ placed(b, rhs, second, gpu)
        if oracle.is_integer(result.dtype):
            np.testing.assert_array_equal(result.numpy(), a @ b)
        else:
            assert_within_bound(result, a, b, roundoff=2.0 ** (-52 if lhs == "float64" else -24))


@pytest.mark.parametrize("room", [3_100, 12_000])
@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [("float32", FP4), ("bfloat16", "int4"), ("int4", "uint8"), ("complex64", "complex64")],
)
def test_buffers_are_bounded(lhs, rhs, room, gpu, monkeypatch, uncached):
    """With so little room, these products are cut along every axis."""
    sizes, new_array = [], launches.new_array

    def counted(*arguments):
        made = new_array(*arguments)
        sizes.append(made.nbytes)
        return made

    monkeypatch.setattr(gemm, "BUFFER_BYTES", room)
    monkeypatch.setattr(launches, "new_array", counted)
    a, b = whole((3, 35, 50)), np.abs(whole((3, 50, 41), 1))
    if lhs == "complex64":
        a, b = a + 1j * whole(a.shape, 2), b + 1j * whole(b.shape, 3)
    for own in (b, b[0]):
        x, y = (tc.asarray(v, device=gpu).astype(d) for v, d in ((a, lhs), (own, rhs)))
        sizes.clear()
        result = x @ y
        np.testing.assert_array_equal(result.numpy(), (a @ own).astype(result.numpy().dtype))
        assert 0 < sum(sizes) <= gemm.BUFFER_BYTES * (2 if lhs == "complex64" else 1)


def test_scales_follow_their_windows(gpu, monkeypatch, uncached):
    monkeypatch.setattr(gemm, "BUFFER_BYTES", 3_000)
    for first, second in [("by 24", "mxfp4"), ("rows", "nvfp4")]:
        p, a = quantized((2, 35, 70), SCHEMES[first], 2, gpu)
        q, b = quantized((2, 41, 70), SCHEMES[second], 2, gpu)
        assert_within_bound(p @ q.mT, a, b.mT)


@pytest.mark.parametrize(("rows", "layout"), [(1, "rows"), (1, "columns"), (17, "columns")])
def test_a_sum_past_int32_is_exact_or_raises(rows, layout, gpu):
    k, columns = 33_100, 64 if layout == "rows" else 17
    row, b = np.full(k, 255, np.uint8), np.ones((k, columns), np.uint8)
    b[:, 5] = b[:, 9] = 255
    x = tc.broadcast_to(tc.asarray(row, device=gpu), (rows, k))
    y = tc.asarray(b, device=gpu) if layout == "rows" else tc.asarray(b.T.copy(), device=gpu).T
    out = tc.zeros((rows, columns), "int32", device=gpu)
    with pytest.raises(OverflowError, match=r"2152327500 at index \(0, 5\).*dtype=tc\.int64"):
        tc.matmul(x, y, out=out)
    assert not out.numpy().any()
    assert tc.matmul(x, y, dtype="int64").numpy()[-1, 4:6].tolist() == [255 * k, 255**2 * k]


def test_float32_sums_are_added_up_in_float64_past_a_k_split(gpu):
    a = np.zeros((9, 2 * compute_types.MAX_K_SPLIT + 1), np.float32)
    a[:, 0], a[:, compute_types.MAX_K_SPLIT], a[:, -1] = 2**12, 1, 1
    x = tc.asarray(a, device=gpu)
    assert (x @ x.T).numpy()[8, 0] == tc.vecdot(x[0], x[1]).item() == 2**24 + 2


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ((2, 128), (128, 70)),
        ((70, 128), (128, 2)),
        ((3, 2, 5, 6), (2, 6, 4)),
        ((3, 40, 20), (20, 30)),
    ],
)
def test_stochastic_rounding_gives_the_bits_of_the_cpu(lhs, rhs, gpu):
    results = []
    for device in (gpu, "cpu"):
        x, y = (tc.asarray(whole(s), "int4", device=device) for s in (lhs, rhs))
        with tc.policy(device=device, rounding="stochastic"):
            tc.random.seed(0)
            results.append(tc.matmul(x, y, dtype="float6_e3m2fn").tobytes())
    assert results[0] == results[1]


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
@pytest.mark.parametrize(("rows", "rhs"), [(1, "float32"), (20, "float32"), (2, FP4), (2, "int16")])
def test_a_precision_rounds_as_on_the_cpu(precision, rows, rhs, gpu):
    """Each sum has one term, and many of the rows' values are ties."""
    rng = np.random.default_rng(2)
    a = np.float32(1 + rng.integers(0, 2**12, (rows, 128)) / 2**12)
    b = tc.asarray(np.diag(sample(rng, 128, rhs))).astype(rhs)
    result = tc.matmul(a, b.to_device(gpu), precision=precision)
    np.testing.assert_array_equal(result.numpy(), tc.matmul(a, b, precision=precision).numpy())


@pytest.mark.parametrize("precision", ["tf32", "tf32x3"])
@pytest.mark.parametrize(
    ("shape", "left", "right"),
    [
        ((130, 20, 136), lambda x: x, lambda x: x),
        ((21, 38, 40), lambda x: x.mT.copy().mT, lambda x: x.mT.copy().mT),
        ((20, 40, 36), lambda x: x.mT.copy().mT[1:], lambda x: x.mT.copy().mT[:, :-1]),
        ((24, 44, 40), lambda x: x[:, :-1], lambda x: x[:-1, :-2]),
        ((34, 18, 66), lambda x: x[::-2, ::-1], lambda x: x[:, ::2]),
        ((2, 20, 17, 30), lambda x: x, lambda x: x),
    ],
)
def test_tf32_rounds_as_it_loads(precision, shape, left, right, gpu, launched):
    """Each term has 12 bits by 2, so all sums are exact, and half of the lhs's values are ties."""
    (*batch, rows, k, columns), rng = shape, np.random.default_rng(3)
    a = np.float32(rng.integers(2**11, 2**12, (*batch, rows, k)))
    b = np.float32(rng.integers(-3, 4, (*batch, k, columns)))
    rounded = a + a % 2 if precision == "tf32" else a
    expected = left(rounded) @ right(b)
    x, y = left(tc.asarray(a, device=gpu)), right(tc.asarray(b, device=gpu))
    launched.clear()
    results = tc.matmul(x, y, precision=precision), tc.matmul(y.mT, x.mT, precision=precision)
    assert launched == ["tf32_gemm"] * 2
    np.testing.assert_array_equal(results[0].numpy(), expected)
    np.testing.assert_array_equal(results[1].numpy().mT, expected)


@pytest.mark.parametrize("precision", ["tf32", "tf32x3"])
@pytest.mark.parametrize(
    "other",
    [
        "bfloat16",
        "int16",
        FP4,
        "int3",
        "float8_e8m0fnu",
        "nvfp4",
        "from zero",
        "by 5",
        "q4_k",
        "nf4",
    ],
)
def test_tf32_decodes_as_it_loads(precision, other, gpu, launched):
    """Blocks lie along K and across it. Rounding as the CPU does leaves only the sums' error."""
    columns = 256 if other == "q4_k" else 20 if other == "by 5" else 32 if other in SCHEMES else 27
    rng = np.random.default_rng(5)
    w = tc.asarray(
        np.float32(rng.uniform(0.5, 6, (19, columns)) * [[40 if other == "int16" else 1]])
    )
    is_scheme = other in (*SCHEMES, "q4_k", "nf4")
    w = tc.quantize(w - 3, SCHEMES.get(other, other)) if is_scheme else w.astype(other)
    for view in (lambda y: y, lambda y: y.T):
        x = np.float32(rng.standard_normal((18, view(w).shape[0])))
        there = tc.asarray(x, device=gpu), view(w.to_device(gpu))
        launched.clear()
        result = tc.matmul(*there, precision=precision)
        assert launched == ["tf32_gemm"]
        expected = tc.matmul(x, view(w), precision=precision).numpy()
        np.testing.assert_allclose(result.numpy(), expected, atol=3e-6 * np.abs(expected).max())


@pytest.mark.parametrize("precision", ["tf32", "tf32x3"])
@pytest.mark.parametrize("is_complex", [False, True])
def test_tf32_rounds_complex_parts_as_it_loads(precision, is_complex, gpu, launched):
    real, imaginary = np.random.default_rng(6).integers(2**11, 2**12, (2, 19, 21))
    a = np.complex64(real + 1j * imaginary)
    b = np.float32(whole((21, 22))) + (1j * np.float32(whole((21, 22), 1)) if is_complex else 0)
    x, y = tc.asarray(a, device=gpu), tc.asarray(b, device=gpu)
    launched.clear()
    result = tc.matmul(x, y, precision=precision)
    assert set(launched) == {"tf32_gemm"}
    rounded = a + real % 2 + 1j * (imaginary % 2) if precision == "tf32" else a
    np.testing.assert_array_equal(result.numpy(), rounded @ b)


@pytest.mark.parametrize("room", [1500, 8000])
def test_tf32_sums_a_long_k_in_windows(room, gpu, launched, monkeypatch, uncached):
    monkeypatch.setattr(gemm, "BUFFER_BYTES", room)
    monkeypatch.setattr(tf32, "MAX_K_SPLIT", 16)
    a, b = whole((3, 18, 20)), whole((3, 20, 21), 1)
    x, y = (tc.asarray(v, "float32", device=gpu) for v in (a, b))
    launched.clear()
    result = tc.matmul(x, y, precision="tf32", dtype="float16")
    assert launched[:4] == ["tf32_gemm", "finish_sums"] * 2 and "pack_operand" not in launched
    np.testing.assert_array_equal(result.numpy(), a @ b)


@pytest.mark.parametrize("by_column", [False, True])
def test_tf32_in_wide_tiles(by_column, gpu, monkeypatch, uncached):
    monkeypatch.setattr(tf32, "_tile_columns", lambda problem: 256)
    a, b = whole((128, 20)), whole((20, 260), 1)
    x, y = (tc.asarray(v, "float32", device=gpu) for v in (a, b))
    x, y = (v.T.copy().T if by_column else v for v in (x, y))
    np.testing.assert_array_equal(tc.matmul(x, y, precision="tf32").numpy(), a @ b)


def test_tf32_tiles_cover_a_last_band_that_is_short(gpu):
    a, b = whole((1030, 3)), whole((3, 1155), 1)
    x, y = (tc.asarray(v, "float32", device=gpu) for v in (a, b))
    np.testing.assert_array_equal(tc.matmul(x, y, precision="tf32").numpy(), a @ b)


def test_tf32x3_has_no_bias_over_a_long_k(gpu, launched):
    """Truncating each sum of these positive terms would lose about 1e-5."""
    a, b = np.random.default_rng(4).uniform(1, 2, (2, 9, 1500)).astype(np.float32)
    result = tc.matmul(tc.asarray(a, device=gpu), tc.asarray(b, device=gpu).T, precision="tf32x3")
    assert launched == ["tf32_gemm", "finish_sums"]
    np.testing.assert_allclose(result.numpy(), a.astype(np.float64) @ b.T, rtol=6e-7)


@pytest.mark.parametrize("precision", ["tf32", "tf32x3"])
def test_a_nan_with_only_low_bits_stays_one_in_tf32(precision, gpu):
    x = tc.asarray(np.full((20, 20), 0x7F800001, np.uint32).view(np.float32), device=gpu)
    assert np.isnan(tc.matmul(x, tc.ones_like(x), precision=precision).numpy()).all()


def test_tf32x3_keeps_specials_and_the_largest_values(gpu):
    values = np.float32([np.inf, -np.inf, np.nan, np.finfo(np.float32).max, 1 + 2**-20, 0])
    a, b = (
        np.resize(values, (70, 1)),
        np.resize(np.float32([0.5, -np.inf, 0, 0.25 + 2**-20]), (1, 70)),
    )
    with np.errstate(invalid="ignore"):
        for x, y in [(a, b), (b.T, a.T)]:
            result = tc.matmul(tc.asarray(x, device=gpu), y, precision="tf32x3")
            np.testing.assert_allclose(result.numpy(), x * y, rtol=1e-6)


def random_view(rng, shape, dtype, gpu):
    """Small whole numbers. The axes lie in any order, and some are cut, spaced or repeated."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    keys = [slice(None)] * 6 + [slice(1, None), slice(None, None, -1), slice(None, None, 2), 0]
    key = [keys[i] for i in rng.integers(len(keys), size=len(shape))]
    stored = [
        1 if k == 0 else n * abs(k.step or 1) + (k.start or 0)
        for n, k in zip(shape, key, strict=True)
    ]
    key = tuple(slice(None) if k == 0 else k for k in key)
    values = rng.integers(0, 4, np.array(stored)[order]) - (dtype[0] != "u")
    if dtype.startswith("complex"):
        values = values + 1j * rng.integers(-1, 2, values.shape)
    x = tc.asarray(values).astype(dtype)
    views = (tc.permute_dims(own, np.argsort(order).tolist())[key] for own in (x, x.to_device(gpu)))
    return [tc.broadcast_to(view, shape) for view in views]


def check_a_random_product(seed, gpu):
    rng = np.random.default_rng(seed)
    formats = ["float32", "float64", "float16", "bfloat16", FP8, FP4, "float6_e3m2fn", "complex64"]
    formats += ["int8", "uint8", "int4", "uint3", "int16", "int64"]
    lhs = str(rng.choice(formats))
    rhs = lhs if rng.random() < 0.5 else str(rng.choice(formats))
    rows, k, columns = rng.choice([1, 1, 2, 5, 12, 20, 33, 68, 132], 3).tolist()
    batch = rng.integers(1, 4, rng.integers(4 if rows * k * columns < 30_000 else 2)).tolist()
    a = random_view(rng, (*(n if rng.random() < 0.7 else 1 for n in batch), rows, k), lhs, gpu)
    b = random_view(rng, (*batch[rng.integers(3) :], k, columns), rhs, gpu)
    precision = [None, None, "tf32", "tf32x3", "bfloat16"][rng.integers(5)]
    expected = tc.matmul(a[0], b[0], precision=precision)
    order = rng.permutation(expected.ndim).tolist()
    room = tc.empty([expected.shape[axis] for axis in order], expected.dtype, device=gpu)
    out = tc.permute_dims(room, np.argsort(order).tolist()) if rng.random() < 0.4 else None
    result = tc.matmul(a[1], b[1], precision=precision, out=out)
    np.testing.assert_array_equal(result.numpy(), expected.numpy(), f"seed {seed}", strict=True)


def test_random_products_match_the_cpu(gpu):
    for seed in range(150):
        check_a_random_product(seed, gpu)


def test_one_plan_serves_each_view_that_is_aligned_alike(gpu):
    a, b = whole((40, 128)), whole((40, 64, 128), 1)
    x, w = tc.asarray(a, device=gpu).astype("float16"), tc.asarray(b, "int4", device=gpu)
    dispatch.plan_for.cache_clear()
    for i in (0, 1, 39):
        np.testing.assert_array_equal((w[i] @ x[i]).numpy(), b[i] @ a[i])
    assert dispatch.plan_for.cache_info().misses == 1
    flat = w.reshape(-1)
    for start in (1, 2, 8, 16):
        view = flat[start : start + 64 * 128].reshape(64, 128)
        np.testing.assert_array_equal((view @ x[0]).numpy(), view.numpy().astype(int) @ a[0])


def test_other_arrays_follow_the_tensor_and_two_devices_are_refused(gpu):
    x = tc.ones((2, 2), device=gpu)
    for result in (x @ [1.0, 2.0], tc.vecdot(np.ones(2), x), tc.tensordot([1.0, 2.0], x, axes=1)):
        assert result.device is x.device
    with pytest.raises(ValueError, match=r"cuda.* and another on cpu"):
        x @ tc.ones(2)
