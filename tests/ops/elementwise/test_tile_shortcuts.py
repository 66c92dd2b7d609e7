"""The kernels that serve only some formats or layouts agree with the oracle."""

import ctypes
import itertools
import mmap

import numpy as np
import oracle
import pytest
from cast_samples import Custom, resolve
from oracle import assert_same, codes_of, from_codes, round_to

import tensorcore as tc

pytestmark = pytest.mark.cpu_only

# Biases and ranges on both sides of where the encoder in 16-bit lanes stops serving.
SMALL_FLOATS = [
    *(d for d in oracle.REAL if d.bits <= 8 and d is not tc.bool and not oracle.is_integer(d)),
    *(Custom(2, 5, bias, "fn") for bias in (-12, -13, 0, 1, 8, 9, 10, 15, 16, 100, 101)),
    Custom(1, 6, 1, "finite"),
    Custom(1, 0, 1, "fnuz"),
    Custom(5, 2, 15, "finite"),
    Custom(7, 0, 1, "fnuz"),
    Custom(7, 0, 63, "fn"),
    Custom(4, 0, 14, "finite"),
]


@pytest.mark.parametrize("source", [tc.bfloat16, tc.float16], ids=str)
def test_every_16_bit_float_to_small_floats(source):
    codes = np.arange(1 << 16)
    x, values = from_codes(codes, source), oracle.decode(codes, source)
    for dtype, overflow in itertools.product(map(resolve, SMALL_FLOATS), ("native", "saturate")):
        result = x.astype(dtype, overflow=overflow)
        assert_same(result, round_to(values, dtype, overflow=overflow), values, f"{dtype}")
        assert result.tobytes() == x.astype("float32").astype(dtype, overflow=overflow).tobytes()


@pytest.mark.parametrize("source", ["int3", "e2m1", "uint5", "e3m2fn", "int7", "e5m2", "int8"])
def test_tables_of_16_bit_results(source):
    """From 4,096 values a function is tabled, and 256 values take the tile path."""
    source = tc.dtype(source)
    codes = np.arange(256) % (1 << source.bits)
    indices = np.random.default_rng(0).integers(256, size=5003)
    few, many = from_codes(codes, source), from_codes(codes[indices], source)
    for dtype in ("bfloat16", "float16", resolve(Custom(5, 6, 15, "ieee"))):
        for function in (tc.exp, tc.tanh, tc.reciprocal):
            results = [function(x, out=tc.empty(x.shape, dtype)) for x in (few, many)]
            np.testing.assert_array_equal(codes_of(results[0])[indices], codes_of(results[1]))


def guarded(nbytes, at_end):
    """Memory with an unreadable page right before or right after it."""
    page = mmap.PAGESIZE
    room = -(-nbytes // page) * page
    memory = mmap.mmap(-1, room + 2 * page)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (address, address + page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    return memoryview(memory)[page + (room - nbytes) * at_end :][:nbytes]


VIEWS = [
    *(lambda x, step=step: x[:, ::step] for step in (-8, -2, -1, 2, 3, 4, 5, 8, 9)),
    lambda x: x.T,
    lambda x: x[::-1].T,
    lambda x: x[:, -16:],
    lambda x: x[:, 1:18],
    lambda x: x[-3:].T,
    lambda x: x.reshape(-1)[1::2],
]


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 5, 7, 8, 9, 14, 15, 16, 32, 64])
@pytest.mark.parametrize("at_end", [False, True])
def test_spaced_transposed_and_repeated_views(bits, at_end):
    dtype = resolve(Custom(4, bits - 4, 7, "finite", False) if 8 < bits < 16 else f"uint{bits}")
    rng = np.random.default_rng(bits)
    for shape in ((17, 19), (83, 301)):
        codes = rng.integers(0, 2 ** min(bits, 60), shape, np.uint64)
        memory = guarded((codes.size * bits + 7) // 8, at_end)
        memory[:] = oracle.pack(codes, bits)
        x = tc.frombuffer(memory, dtype, shape=shape)
        for key in (np.s_[-1], np.s_[:, -1:], np.s_[0, 0]):
            repeated = tc.broadcast_to(x[key], shape).copy()
            np.testing.assert_array_equal(codes_of(repeated), np.broadcast_to(codes[key], shape))
        for view in VIEWS:
            np.testing.assert_array_equal(codes_of(view(x).copy()), view(codes))
            view(codes)[...] = rng.integers(0, 2 ** min(bits, 60), view(codes).shape)
            view(x)[...] = from_codes(view(codes), dtype)
            assert memory == oracle.pack(codes, bits)


@pytest.mark.parametrize("dtype", ["uint3", "uint4"])
@pytest.mark.parametrize("skip", [0, 1, 8])
def test_packed_results_of_inputs_too_large_for_the_cache(dtype, skip):
    values = np.resize(np.arange(7.0), 3_200_003)
    whole = tc.full(values.size + 16, 7, dtype)
    tc.asarray(values).astype(dtype, out=whole[skip : skip + values.size])
    expected = np.concatenate([[7] * skip, values, [7] * (16 - skip)])
    assert (whole.astype("uint8").numpy() == expected).all()


@pytest.mark.parametrize("dtype", [tc.bfloat16, tc.float16], ids=str)
def test_a_python_number_is_never_rounded_to_a_16_bit_operand(dtype):
    x = from_codes(np.arange(0, 1 << 16, 7), dtype)
    numbers = (
        2,
        0,
        -0.0,
        0.1,
        True,
        255,
        257,
        2047,
        2049,
        65504,
        65536,
        2.0**-15,
        2.0**-25,
        np.inf,
    )
    for number, function in itertools.product(numbers, (tc.multiply, tc.subtract, tc.divide)):
        wanted = function(number, x.astype("float32")).astype(dtype)
        assert_same(function(number, x), oracle.values_of(wanted), note=f"{function} {number}")


# Products are fused up to 3 bits of mantissa, whatever the scale.
SCALED = [Custom(e, m, bias, "fn") for e, m in ((4, 3), (3, 4)) for bias in (-99, -3, 2, 20, 100)]


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, *SCALED], ids=str)
def test_every_sum_product_and_choice_of_two_small_floats(dtype):
    dtype = resolve(dtype)
    a, b = (from_codes(codes.ravel(), dtype) for codes in np.indices([1 << dtype.bits] * 2))
    x, y = oracle.values_of(a), oracle.values_of(b)
    for name in ("add", "subtract", "multiply", "maximum", "minimum"):
        function, result = getattr(tc, name), getattr(tc, name)(a, b)
        # An operand of another format keeps the call off the fused kernel.
        assert result.tobytes() == function(a, b.astype("float64"), out=a.copy()).tobytes()
        with np.errstate(invalid="ignore"):
            expected = round_to(getattr(np, name)(x, y), dtype)
        np.testing.assert_array_equal(oracle.values_of(result), expected)


@pytest.mark.parametrize("dtype", ["int8", "float8_e5m2", "bfloat16", "float32", "uint64"])
def test_short_calls_read_no_further_than_their_operands(dtype):
    dtype = tc.dtype(dtype)
    for size in (1, 63, 64, 65, 300, 16_383, 16_385, 49_151, 49_153):
        values = np.arange(size) % 4
        memory = guarded(size * dtype.bits // 8, at_end=True)
        memory[:] = tc.asarray(values).astype(dtype).tobytes()
        x = tc.frombuffer(memory, dtype)
        assert (x + x).tolist() == (2 * values).tolist()
        assert (x < x + x).tolist() == (values > 0).tolist()


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("bits", range(1, 8))
def test_transposed_packed_values(bits, at_end):
    rng, least = np.random.default_rng(bits), -(-17 * 8 // bits)  # the pitch that holds a line
    shapes = [(2, least), (3, least - 1), (15, least + 1), (31, 136), (33, 137), (70, 141)]
    for columns, (rows, pitch) in itertools.product((17, 33, 65, 300), shapes):
        codes = rng.integers(0, 1 << bits, (columns, pitch))
        memory = guarded((codes.size * bits + 7) // 8, at_end)
        memory[:] = oracle.pack(codes, bits)
        x = tc.frombuffer(memory, f"uint{bits}", shape=codes.shape)
        for key in (np.s_[:, :rows], np.s_[:, -rows:], np.s_[::-1, -rows:]):
            view, expected = x[key].T, codes[key].T
            np.testing.assert_array_equal(codes_of(view.copy()), expected)
            np.testing.assert_array_equal(codes_of(view + view), 2 * expected % (1 << bits))


PAIRS = [
    ("e2m1", "e2m1"),
    ("int4", "int4"),
    ("uint1", "int7"),
    ("e3m2fn", "int2"),
    ("int3", "e2m1"),
]


@pytest.mark.parametrize("formats", [*PAIRS, ("int2", "int2"), ("int4", "int5")], ids=str)
def test_tables_of_two_inputs(formats):
    """From 4,096 values a function is tabled, and one of each pair takes the tile path."""
    formats = [tc.dtype(name) for name in formats]
    codes = [grid.ravel() for grid in np.indices([1 << dtype.bits for dtype in formats])]
    indices = np.random.default_rng(0).integers(codes[0].size, size=9003)
    few = [from_codes(some, dtype) for some, dtype in zip(codes, formats, strict=True)]
    many = [from_codes(some[indices], dtype) for some, dtype in zip(codes, formats, strict=True)]
    for function in (tc.subtract, tc.floor_divide, tc.less, lambda a, b: tc.clip(a, 1, b)):
        np.testing.assert_array_equal(codes_of(function(*many)), codes_of(function(*few))[indices])
    for dtype in ("e2m1", "e5m2", "bfloat16"):
        results = [tc.atan2(*x, out=tc.empty(x[0].shape, dtype)) for x in (few, many)]
        np.testing.assert_array_equal(codes_of(results[1]), codes_of(results[0])[indices])


def test_a_table_of_two_inputs_finds_the_first_overflow():
    a, b = tc.ones(9000, "e2m1"), tc.full(9000, 2, "e2m1")
    a[8191], a[8500] = 4, 6
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match=r"8\.0 at index 8191"):
        a * b


@pytest.mark.parametrize("first", [d for d in oracle.INTEGERS if d.bits <= 8], ids=str)
def test_every_pair_of_narrow_integers(first):
    """They are computed in bytes, and wrap to `out`."""
    x = oracle.decode(np.arange(1 << first.bits), first).astype(int)[:, None]
    for second in map(tc.dtype, ("int2", "uint3", "int7", "uint7")):
        y = oracle.decode(np.arange(1 << second.bits), second).astype(int)
        a, b = tc.asarray(x, first), tc.asarray(y, second)
        assert (a < b).tolist() == (x < y).tolist()
        assert tc.maximum(a, b).tolist() == np.maximum(x, y).tolist()
        product = tc.multiply(a, b, out=tc.empty((x.size, y.size), second))
        np.testing.assert_array_equal(codes_of(product), x * y % (1 << second.bits))


@pytest.mark.parametrize("dtype", ["uint3", "uint4", "uint8", "uint16", "uint32", "uint64"])
@pytest.mark.parametrize("inner", [(3, 4), (2, 2, 2), (5, 3), (2, 32), (3, 1, 2, 2, 3)], ids=str)
def test_short_inner_axes(dtype, inner):
    rng, dtype = np.random.default_rng(0), tc.dtype(dtype)
    codes = rng.integers(0, 8, (700, *(size + 1 for size in inner)))
    memory = guarded((codes.size * dtype.bits + 7) // 8, at_end=True)
    memory[:] = oracle.pack(codes, dtype.bits)
    x = tc.frombuffer(memory, dtype, shape=codes.shape)
    for last in (slice(1, None), slice(None, 0, -1)):
        key = (slice(None), *[slice(1, None)] * (len(inner) - 1), last)
        np.testing.assert_array_equal(codes_of(x[key].copy()), codes[key])
        codes[key] = rng.integers(0, 8, codes[key].shape)
        x[key] = from_codes(codes[key], dtype)
        assert memory == oracle.pack(codes, dtype.bits)
    rows, counts = codes[:, 0, ..., 1:], (1, *[3] * (len(inner) - 1))
    assert tc.tile(from_codes(rows, dtype), counts).tolist() == np.tile(rows, counts).tolist()


@pytest.mark.parametrize("bits", [1, 3, 4, 6, 12])
def test_packed_rows_of_whole_bytes(bits):
    dtype = resolve(Custom(4, 8, 7, "finite", False) if bits == 12 else f"uint{bits}")
    rng = np.random.default_rng(bits)
    for rows, pitch, start, n in itertools.product((3, 9001), (24, 25), (0, 1, 8), (2, 8, 9, 16)):
        codes = rng.integers(0, 1 << bits, (rows, pitch))
        x, key = from_codes(codes, dtype), np.s_[::-1, start : start + n]
        tiled = tc.tile(x[key], (1, 3))
        np.testing.assert_array_equal(codes_of(tiled), np.tile(codes[key], (1, 3)))
        x[:, 8 : 8 + n], codes[:, 8 : 8 + n] = x[key], codes[key].copy()
        assert x.tobytes() == oracle.pack(codes, bits)


@pytest.mark.parametrize("bits", range(1, 8))
def test_widening_a_stepped_view_leaves_out_the_skipped_values(bits):
    for wider, step in itertools.product(range(bits + 1, 9), range(1, 9)):
        values = np.random.default_rng(step).integers(0, 1 << bits, (3, 16 * step))
        view = tc.asarray(values, f"uint{bits}")[:, ::step]
        for kind in ("uint", "int"):
            assert view.astype(f"{kind}{wider}").tolist() == values[:, ::step].tolist()


@pytest.mark.parametrize("dtype", ["bool", "int4", "uint16", "int32", "uint64"])
def test_powers_of_integers_keep_the_promoted_format(dtype):
    x = tc.asarray([0, 1, 4, 7]).astype(dtype)
    for power in (0.5, 2.0):
        result = x**power
        assert result.dtype is tc.float32
        assert result.tolist() == np.float32(np.float64(x.tolist()) ** power).tolist()


@pytest.mark.parametrize("dtype", ["int3", "e4m3fn", "bfloat16", "float64"])
def test_filling_converts_its_value_once(dtype):
    for key in (np.s_[:], np.s_[1:-1, 1:], np.s_[:, ::2]):
        x, expected = tc.ones((300, 401), dtype), np.ones((300, 401))
        x[key] = expected[key] = -2
        np.testing.assert_array_equal(oracle.values_of(x), expected)
        tc.add(tc.broadcast_to(x[0, 0] * 0, x[key].shape), 3, out=x[key])
        expected[key] = 3
        np.testing.assert_array_equal(oracle.values_of(x), expected)
