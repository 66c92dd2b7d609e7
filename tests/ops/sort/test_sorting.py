import math

import numpy
import pytest
from array_samples import E2M2, E5M6, emulating, random_shape, random_tensor
from oracle import REAL, codes_of, from_codes, values_of

import tensorcore as tc

UNSIGNED = tc.register_float("arrays_ue3m6", exponent_bits=3, mantissa_bits=6, signed=False)
ORDERED = [*REAL[1:], E2M2, E5M6, UNSIGNED]
FEW = ["int3", "float8_e4m3fnuz", "float8_e8m0fnu", "arrays_e5m6", "float32", "uint64"]
MIXED = ["uint1", "int3", "float4_e2m1fn", "float8_e5m2", "float16", "float32", "int64", "int4x3"]


def stable_order(values, axis=-1, descending=False):
    """NumPy's stable order, in which NaN is last. Reversing twice keeps ties in place."""
    if not descending:
        return numpy.argsort(values, axis, kind="stable")
    backwards = numpy.argsort(numpy.flip(values, axis), axis, kind="stable")
    return values.shape[axis] - 1 - numpy.flip(backwards, axis)


def every_kind_of_code(format, rng):
    """Each code twice, or for a wide format the extremes and a sample; shuffled."""
    if format.bits <= 16:
        codes = numpy.arange(1 << format.bits, dtype="u8")
    else:
        heads = numpy.arange(1 << 12, dtype="u8") << format.bits - 12
        sample = rng.integers(1 << format.bits, size=999, dtype="u8")
        codes = numpy.concat([heads, heads + 1, heads + ((1 << format.bits - 12) - 1), sample])
    return from_codes(rng.permutation(numpy.tile(codes, 2)), format)


def test_nan_sorts_last():
    tensor = tc.asarray([3, math.nan, 1, 2, -1], dtype="float8_e4m3fn")
    ordered = tc.sort(tensor)
    assert ordered.dtype is tensor.dtype
    numpy.testing.assert_equal(ordered.tolist(), [-1, 1, 2, 3, math.nan])
    assert tc.argsort(tensor).tolist() == [4, 2, 3, 0, 1]
    assert tc.topk(tensor, 2).indices.tolist() == [1, 0]


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("format", emulating(ORDERED, *FEW), ids=str)
def test_every_code_sorts_stably_and_keeps_its_bits(format, descending):
    tensor = every_kind_of_code(format, numpy.random.default_rng(0))
    order, codes = stable_order(values_of(tensor), descending=descending), codes_of(tensor)
    k = min(tensor.size, 50)
    with tc.policy(float_dtype="bf16", int_dtype="int4", overflow="saturate"):
        ordered = tc.sort(tensor, descending=descending)
        indices = tc.argsort(tensor, descending=descending)
        top = tc.topk(tensor, k, largest=descending)
    assert (ordered.dtype, top.values.dtype) == (format, format)
    assert (indices.dtype, top.indices.dtype) == (tc.int64, tc.int64)
    assert numpy.array_equal(indices, order)
    assert numpy.array_equal(codes_of(ordered), codes[order])
    assert numpy.array_equal(top.indices, order[:k])
    assert numpy.array_equal(codes_of(top.values), codes[order[:k]])


@pytest.mark.parametrize("format", emulating(MIXED, "float16", "int4x3"))
def test_any_axis_and_layout(format):
    rng = numpy.random.default_rng(1)
    for _ in range(40):
        tensor = random_tensor(rng, format, random_shape(rng, rng.integers(1, 4), longest=9))
        axis, descending = int(rng.integers(tensor.ndim)), bool(rng.integers(2))
        before, k = tensor.tobytes(), int(rng.integers(tensor.shape[axis] + 1))
        order = stable_order(values_of(tensor), axis, descending)
        expected = numpy.take_along_axis(codes_of(tensor), order, axis)
        axis_given = axis - tensor.ndim * int(rng.integers(2))
        ordered = tc.sort(tensor, axis=axis_given, descending=descending)
        indices = tc.argsort(tensor, axis=axis_given, descending=descending)
        top = tc.topk(tensor, k, axis=axis_given, largest=descending)
        assert ordered.dtype is top.values.dtype is tensor.dtype
        assert numpy.array_equal(codes_of(ordered), expected)
        assert numpy.array_equal(indices, order)
        assert numpy.array_equal(top.indices, order.take(range(k), axis))
        assert numpy.array_equal(codes_of(top.values), expected.take(range(k), axis))
        assert tensor.tobytes() == before


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("k", [1, 33, 1500, 3001])
@pytest.mark.large
def test_topk_of_long_rows(k, threads):
    values = numpy.random.default_rng(2).integers(-300, 300, (20, 3001)).astype("float32")
    values[0], values[1], values[2], values[3] = numpy.arange(3001), 7, math.nan, -math.inf
    for largest in (True, False):
        with tc.policy(threads=threads):
            top = tc.topk(tc.asarray(values), k, largest=largest)
        assert numpy.array_equal(top.indices, stable_order(values, descending=largest)[:, :k])


@pytest.mark.parametrize("format", MIXED)
@pytest.mark.parametrize("shape", [(700, 100), (30, 1100), (2, 66000)])
@pytest.mark.large
def test_each_sorting_method_on_many_rows(format, shape):
    tensor = random_tensor(numpy.random.default_rng(5), format, shape)
    order = stable_order(values_of(tensor), 1)
    assert numpy.array_equal(tc.argsort(tensor), order)
    with tc.policy(threads=7):
        ordered = tc.sort(tensor)
    assert numpy.array_equal(codes_of(ordered), numpy.take_along_axis(codes_of(tensor), order, 1))


def test_booleans_sort():
    assert tc.sort(tc.asarray([True, False, True])).tolist() == [False, True, True]


@pytest.mark.parametrize("format", [*MIXED[:-1], "float8_e4m3fnuz", "float64", E5M6.name])
def test_unique(format):
    rng = numpy.random.default_rng(3)
    pool = every_kind_of_code(tc.dtype(format), rng)
    special = numpy.flatnonzero((values_of(pool) == 0) | (values_of(pool) != values_of(pool)))
    indices = numpy.concat([rng.choice(special, 8), rng.integers(pool.size, size=20)])
    for shape in [(), (0, 2), (1,), (7, 30)]:
        tensor = pool[rng.choice(indices, shape)].T
        values, codes = values_of(tensor), codes_of(tensor).ravel()
        _, first, inverse, counts = numpy.unique(values, True, True, True, equal_nan=False)
        found = tc.unique_all(tensor)
        assert found.values.dtype is tensor.dtype
        assert numpy.array_equal(codes_of(found.values), codes[first])
        assert numpy.array_equal(found.indices, first)
        assert numpy.array_equal(found.inverse_indices, inverse.reshape(tensor.shape))
        assert numpy.array_equal(found.counts, counts)
        assert tc.unique_values(tensor).tobytes() == found.values.tobytes()
        assert tc.unique_counts(tensor).counts.tolist() == found.counts.tolist()
        assert tc.unique_inverse(tensor).inverse_indices.tolist() == found.inverse_indices.tolist()


@pytest.mark.parametrize("format", ["complex32", "complex128"])
def test_unique_complex(format):
    found = tc.unique_counts(tc.asarray([1j, 2, 1j, -1 + 1j], dtype=format))
    assert found.values.dtype is tc.dtype(format)
    assert (found.values.tolist(), found.counts.tolist()) == ([-1 + 1j, 1j, 2], [1, 2, 1])


@pytest.mark.parametrize("haystack_format", emulating(MIXED[:-1], "int3", "float32"))
@pytest.mark.parametrize("needle_format", MIXED)
def test_searches_compare_true_values(haystack_format, needle_format):
    rng = numpy.random.default_rng(4)
    for length, shape in [(0, (3,)), (40, ()), (300, (20, 15))]:
        haystack = random_tensor(rng, haystack_format, (length,))
        needles = random_tensor(rng, needle_format, shape)
        values, wanted = values_of(haystack), values_of(needles)
        if "int" in haystack_format and "int" in needle_format:
            values, wanted = values.astype("i8"), wanted.astype("i8")
        for side in ("left", "right"):
            expected = numpy.searchsorted(numpy.sort(values), wanted, side)
            found = tc.searchsorted(haystack, needles, side=side, sorter=tc.argsort(haystack))
            assert found.dtype is tc.int64.with_lanes(needles.dtype.lanes)
            assert numpy.array_equal(found, expected)
        expected = (wanted[..., None] == values).any(axis=-1)
        assert numpy.array_equal(tc.isin(needles, haystack), expected)
        assert numpy.array_equal(tc.isin(needles, haystack, invert=True), ~expected)


def test_python_numbers_are_compared_in_the_compute_format():
    values = [0.1, 0.5, 300]
    single, brain = tc.asarray(values, dtype="float32"), tc.asarray(values, dtype="bfloat16")
    huge = tc.asarray([2**63, 2**63 + 1], dtype="uint64")
    with tc.policy(float_dtype="float4_e2m1fn", int_dtype="int2"):
        assert tc.isin(single, 0.1).tolist() == [True, False, False]
        assert tc.isin(brain, [0.1, 300]).tolist() == [False, False, True]
        assert tc.isin(300, brain).item()
        assert tc.isin(huge, [5, 2**63]).tolist() == [True, False]
        assert tc.searchsorted(brain, 300.5).item() == 3
        assert tc.searchsorted(huge, 2**63 + 1).item() == 1
    assert tc.searchsorted(tc.asarray([-8, 7], dtype="int4"), [100, 6.5]).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: tc.sort(x.astype("complex64")), TypeError, "complex64"),
        (lambda x: tc.sort(x, axis=2), ValueError, "axis 2"),
        (lambda x: tc.topk(x, 5), ValueError, r"top 5 along axis -1 of the shape \(2, 4\)"),
        (lambda x: tc.topk(x, -1), ValueError, "top -1"),
        (lambda x: tc.unique_values(x.view("int4x2")), TypeError, "int4x2"),
        (lambda x: tc.searchsorted(x, x), ValueError, r"\(2, 4\)"),
        (lambda x: tc.searchsorted(x[0], x, side="up"), ValueError, "'up'"),
        (lambda x: tc.searchsorted(x[0], x, sorter=[0]), ValueError, "sorter"),
        (lambda x: tc.isin(x, 2**70), OverflowError, "int64"),
        (lambda x: tc.isin(x, [None]), TypeError, "None"),
        (lambda x: tc.take(x, [0.5]), TypeError, r"integers of up to 64 bits, not \[0.5\]"),
        (lambda x: tc.isin(x, x.astype("uint64")), TypeError, "uint64"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(tc.zeros((2, 4), dtype="int4"))


@pytest.mark.parametrize(
    ("specials", "signed"),
    [(kind, sign) for kind in ("finite", "fn", "ieee") for sign in (False, True)]
    + [("fnuz", True)],
)
@pytest.mark.parametrize("fields", emulating([(2, 2), (1, 1), (4, 3), (4, 4), (5, 10)], (2, 2)))
def test_every_kind_of_custom_float_is_ordered_as_its_values(specials, signed, fields):
    exponent_bits, mantissa_bits = fields
    format = tc.register_float(
        f"ordered_e{exponent_bits}m{mantissa_bits}_{specials}_{signed}",
        exponent_bits=exponent_bits,
        mantissa_bits=mantissa_bits,
        specials=specials,
        signed=signed,
    )
    x = every_kind_of_code(format, numpy.random.default_rng(0))
    values, same = values_of(x), numpy.testing.assert_array_equal
    distinct, counts = numpy.unique_counts(values)
    found = tc.unique_all(x)
    same(values_of(found.values), numpy.sort(distinct))
    same(found.counts, counts[distinct.argsort(kind="stable")])
    same(values_of(found.values)[found.inverse_indices.numpy()], values)
    same(values_of(tc.unique_values(x)), numpy.sort(distinct))
    for descending in (False, True):
        order = stable_order(values, descending=descending)
        same(tc.argsort(x, descending=descending), order)
        same(codes_of(tc.sort(x, descending=descending)), codes_of(x)[order])
        same(tc.topk(x, 3, largest=descending).indices, order[:3])
    for side in ("left", "right"):
        places = numpy.sort(values).searchsorted(values, side)
        same(tc.searchsorted(tc.sort(x), x, side=side), places)
    same(tc.isin(x, x[::3]), numpy.isin(values, values[::3]))
    same([tc.argmin(x).item(), tc.argmax(x).item()], [values.argmin(), values.argmax()])
    same([tc.min(x).item(), tc.max(x).item()], [values.min(), values.max()])


@pytest.mark.cpu_only
@pytest.mark.parametrize("format", ["float64", "int64", "uint64"])
def test_long_rows_of_wide_values_sort_stably(format):
    rng = numpy.random.default_rng(0)
    # Values that tie, and values that differ only in their high or only in their low bits.
    codes = rng.integers(8, size=(2, 5000), dtype="u8") << 61 | rng.integers(
        9, size=5000, dtype="u8"
    )
    x = from_codes(codes | rng.integers(2, size=5000, dtype="u8") << 13, tc.dtype(format))
    for descending in (False, True):
        order = stable_order(x.numpy(), descending=descending)
        assert numpy.array_equal(tc.argsort(x, descending=descending), order)


@pytest.mark.cpu_only
@pytest.mark.parametrize("format", ["float32", "int64", "complex64"])
def test_isin_among_many_values(format):
    values = numpy.random.default_rng(0).integers(-5000, 5000, (2, 70, 70)) * 1000
    values = values.astype(format)
    if format != "int64":
        values[:, 0, :2] = [[math.nan, 0.0], [math.nan, -0.0]]
    values[0, 1, 0] = 2**30
    for invert in (False, True):
        found = tc.isin(tc.asarray(values[0]).T, tc.asarray(values[1]), invert=invert)
        assert numpy.array_equal(found, numpy.isin(values[0].T, values[1], invert=invert))
        assert tc.isin(tc.asarray(values[1, 5, 5]), values[1], invert=invert).item() != invert
