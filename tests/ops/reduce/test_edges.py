"""Reductions at the ends of the range, their result formats and policy, and their errors."""

import ctypes
import itertools
import math
import mmap
import subprocess
import sys
from fractions import Fraction
from types import SimpleNamespace

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reduction_samples import HUGE_FLOAT, exact, sample, tensor_of

import tensorcore as tc
from tensorcore._core.views import broadcast_view
from tensorcore._ops.reduce import chunks
from tensorcore._ops.reduce.functions import vector_norm

NAN, INF = math.nan, math.inf
WIDE_FORMATS = ["bfloat16", "float32", "float64"]


def limit_chunks(monkeypatch, values):
    monkeypatch.setattr(chunks, "backend_of", lambda _: SimpleNamespace(reduction_chunk=values))


def test_narrow_sums_do_not_stall():
    assert tc.sum(tensor_of([0.5] * 600, "bfloat16")).item() == 300
    assert tc.sum(tensor_of([1] * 40, "float8_e4m3fn")).item() == 40
    assert tc.sum(tensor_of([7, 7, 7], "int4")).item() == 21
    assert tc.cumulative_sum(tensor_of([0.5] * 600, "bfloat16"))[-1].item() == 300
    assert tc.sum(tc.ones((4096, 3), dtype="float16"), axis=0).tolist() == [4096] * 3


@pytest.mark.large
def test_float32_sums_do_not_stall():
    assert tc.sum(tc.ones((1 << 25) + 4)).item() == (1 << 25) + 4


def test_norms_and_means_of_narrow_extremes():
    assert vector_norm(tensor_of([300, 400], "float16")).item() == 500
    for scale in (2.0**70, 2.0**-90):
        assert vector_norm(tensor_of([3 * scale, 4 * scale], "bfloat16")).item() == 5 * scale
    assert tc.mean(tensor_of([2.0**127] * 2, "bfloat16")).item() == 2.0**127


def test_argmax_finds_nan():
    assert tc.argmax(tensor_of([3, NAN, 1, 2, -1], "float8_e4m3fn")).item() == 1


@pytest.mark.parametrize("count", [2, 1000, pytest.param(100_000, marks=pytest.mark.large)])
@pytest.mark.parametrize("dtype", WIDE_FORMATS)
def test_no_intermediate_overflows(dtype, count):
    top = 2.0 ** math.floor(math.log2(tc.finfo(dtype).max / 1.5))
    balanced = tensor_of([top] * count + [-top] * count, dtype)
    assert tc.sum(balanced).item() == 0
    assert tc.sum(balanced[:-1]).item() == top
    assert tc.sum(balanced[:count]).item() == INF
    assert tc.cumulative_sum(balanced)[-2:].tolist() == [top, 0]
    assert tc.mean(balanced[:count]).item() == top
    assert tc.std(balanced).item() == top
    assert tc.var(balanced).item() == INF
    assert tc.softmax(balanced)[0].item() == pytest.approx(1 / count, rel=0.01)
    for value in (tc.finfo(dtype).max, top / 3, 0.1):
        assert tc.var(tensor_of([value] * (count + 1), dtype)).item() == 0


@pytest.mark.parametrize("dtype", WIDE_FORMATS)
def test_results_scale_with_their_values(dtype):
    info, values = tc.finfo(dtype), numpy.array([3.0, -4, 12, 1] * 70)
    for scale in (info.smallest_normal, info.max / (2 - info.eps) / 1024):
        scaled, plain = tensor_of(values * scale, dtype), tensor_of(values, dtype)
        assert tc.std(scaled).item() == tc.std(plain).item() * scale
        for order in (2, 3, 6, 7.5, 300, -300):
            expected = vector_norm(plain, ord=order).item()
            result = vector_norm(scaled, ord=order).item() / scale
            assert result == pytest.approx(expected, rel=4 * info.eps, abs=0)
    tiny = info.smallest_subnormal
    assert vector_norm(tensor_of([3 * tiny, 4 * tiny], dtype)).item() == 5 * tiny
    assert tc.mean(tensor_of([tiny] * 999, dtype)).item() == tiny


@pytest.mark.parametrize("count", [3, 500])
@pytest.mark.parametrize("dtype", WIDE_FORMATS)
def test_products_leave_the_range_and_return(dtype, count):
    small = tc.finfo(dtype).smallest_normal
    for first in (small, 1 / small):
        factors = tensor_of([first] * count + [-3] + [1 / first] * count, dtype)
        assert tc.prod(factors).item() == tc.cumulative_prod(factors)[-1].item() == -3
        assert tc.prod(factors[:count]).item() == (0 if first < 1 else INF)
    assert tc.prod(tensor_of([1 / small] * count + [0], dtype)).item() == 0
    assert tc.prod(tensor_of([small] * count + [INF], dtype)).item() == INF
    assert math.isnan(tc.prod(tensor_of([0, 2, INF], dtype)).item())
    tiny = tc.finfo(dtype).smallest_subnormal
    assert (
        tc.prod(tensor_of([tiny, tiny, 1 / small, 1 / small], dtype)).item() == (tiny / small) ** 2
    )
    assert tc.prod(tensor_of([tiny, 0.25, 12], dtype)).item() == 3 * tiny


def test_float64_sums_are_compensated():
    values = numpy.random.default_rng(0).standard_normal(100_000) * 1e6
    values = numpy.concatenate([values, [1e-3], -values[::-1]])
    assert tc.sum(values).item() == pytest.approx(1e-3, rel=1e-13, abs=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_variance_far_from_zero(dtype):
    steps = numpy.random.default_rng(0).integers(0, 3, 5000)
    expected = Fraction(int((steps**2).sum()), 5000) - Fraction(int(steps.sum()), 5000) ** 2
    result = tc.var(tensor_of(steps + 1 / tc.finfo(dtype).eps, dtype)).item()
    assert result == pytest.approx(float(expected), rel=4 * tc.finfo(dtype).eps, abs=0)


@pytest.mark.parametrize("count", [1, 5, 700])
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float16", "float32", "float64"])
def test_signed_zeros(dtype, count):
    negative = tensor_of([-0.0] * count, dtype)
    mixed = tensor_of([-0.0] * count + [0.0] + [-0.0] * count, dtype)
    minus = [tc.sum(negative), tc.mean(negative), tc.max(negative), tc.min(mixed)]
    minus.append(tc.cumulative_sum(negative)[-1])
    plus = [tc.sum(mixed), tc.max(mixed), tc.sum(negative[:0]), tc.std(negative)]
    plus += [vector_norm(negative, ord=order) for order in (1, 2, 3, INF, -INF)]
    assert [str(x.item()) for x in minus + plus] == ["-0.0"] * len(minus) + ["0.0"] * len(plus)
    assert tc.argmax(mixed).item() == tc.argmin(mixed).item() == tc.count_nonzero(mixed).item() == 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_values_in_norms_and_softmax(dtype):
    rows = tensor_of([[0, 2], [INF, 2], [NAN, INF], [0, 0], [INF, INF], [-INF, 2]], dtype)
    for order in (1, 2, 3, 0.5, 30, -1, -30, INF, -INF, 0):
        with numpy.errstate(all="ignore"):
            expected = numpy.linalg.norm(rows.numpy(), order, axis=1)
        assert_allclose(vector_norm(rows, axis=1, ord=order).numpy(), expected, rtol=1e-6)
    assert_array_equal(tc.softmax(rows)[1:], [[NAN] * 2, [NAN] * 2, [0.5] * 2, [NAN] * 2, [0, 1]])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int4"])
def test_empty_axes(dtype):
    empty = tc.zeros((2, 0), dtype=dtype)
    identities = {tc.sum: 0, tc.prod: 1, tc.any: 0, tc.all: 1, tc.count_nonzero: 0, tc.mean: NAN}
    for function, identity in {**identities, tc.var: NAN, vector_norm: 0}.items():
        assert_array_equal(function(empty, axis=1).numpy(), [identity] * 2)
        assert function(empty, axis=0).shape == (0,)
    norms = [vector_norm(empty, ord=order).item() for order in (3, 30, INF, -INF)]
    assert norms == [0, 0, 0, INF]
    assert tc.softmax(empty).shape == (2, 0)
    assert tc.cumulative_prod(empty, axis=1, include_initial=True).tolist() == [[1], [1]]
    for function in (tc.min, tc.max, tc.argmin, tc.argmax):
        assert function(empty, axis=0).shape == (0,)
        with pytest.raises(ValueError, match=f"{function.__name__} needs a value"):
            function(empty, axis=1)


def test_correction():
    assert tc.var([1.0, 3.0], correction=1).item() == 2
    assert tc.std([1.0, 3.0], correction=1.5).item() == 2
    assert math.isnan(tc.var([1.0, 3.0], correction=2).item())


@pytest.mark.parametrize(
    ("dtype", "total", "mean"),
    [
        ("bool", "int64", "float64"),
        ("int4", "int64", "float64"),
        ("uint3", "uint64", "float64"),
        ("float4_e2m1fn", "float32", "float32"),
        ("float8_e8m0fnu", "float32", "float32"),
        (HUGE_FLOAT, "float64", "float64"),
        ("bfloat16", "bfloat16", "bfloat16"),
        ("float32", "float32", "float32"),
    ],
)
def test_result_formats_ignore_the_policy(dtype, total, mean):
    tensor = sample((5,), dtype)
    with tc.policy(float_dtype="float16", int_dtype="int8"):
        for function in (tc.sum, tc.prod, tc.cumulative_sum, tc.cumulative_prod):
            assert function(tensor).dtype.name == total
        for function in (tc.mean, tc.var, tc.std, vector_norm, tc.softmax):
            assert function(tensor).dtype.name == mean
        assert tc.argmax(tensor).dtype is tc.count_nonzero(tensor).dtype is tc.int64


def test_dtype_argument():
    sevens = tensor_of([7] * 3, "int4")
    assert tc.sum(sevens, dtype="int4").item() == 5
    assert tc.prod(sevens, dtype="uint8").item() == 343 % 256
    assert tc.cumulative_sum(sevens, dtype="int5").tolist() == [7, 14, -11]
    assert tc.sum(sevens, dtype="float8_e4m3fn").item() == 20
    assert tc.cumulative_prod(sevens, dtype="complex64").tolist() == [7, 49, 343]
    assert tc.sum([1.9, 1.9, -0.5] * 500, dtype="int16").item() == 1000
    assert tc.sum([1, -1], dtype="bool").item() is True
    assert tc.sum([2.0**24, 1, 1] * 999, dtype="float64").item() == (2**24 + 2) * 999
    assert tc.sum(tensor_of([60000] * 2, "float16"), dtype="float32").item() == 120000


def test_policy_narrows_results_under_32_bits():
    large, fine = tensor_of([[1, 1], [60000, 60000]], "float16"), tensor_of([256, 0.5], "bfloat16")
    assert tc.sum(large, axis=1).tolist() == [2, INF]
    with tc.policy(overflow="saturate", rounding="up"):
        assert tc.sum(large, axis=1).tolist() == [2, 65504]
        assert tc.sum(fine).item() == tc.cumulative_sum(fine)[1].item() == 258
        assert tc.max(tensor_of([INF], "float16")).item() == INF
        assert tc.sum([3e38, 3e38]).item() == INF
        assert tc.sum([1, 2.0**-30]).item() == 1
        assert tc.sum([100, 100], dtype="int8").item() == -56
    with tc.policy(overflow="raise"):
        assert tc.sum(large, axis=0).tolist() == [60000, 60000]
        with pytest.raises(OverflowError, match=r"120000\.0 at index 1 does not fit float16"):
            tc.sum(large, axis=1)
        with pytest.raises(OverflowError, match=r"at index \(2, 1\) does not fit"):
            tc.cumulative_sum(large.T, axis=0, include_initial=True)


@pytest.mark.parametrize("length", [2, pytest.param(45, marks=pytest.mark.large)])
def test_stochastic_rounding_of_results(length):
    rows = numpy.zeros((20_000, length))
    rows[:, :2] = 256, 0.5
    with tc.policy(rounding="stochastic"):
        raised = exact(tc.sum(tensor_of(rows, "bfloat16"), axis=1)) == 258
    assert abs(raised.mean() - 0.25) < 0.02
    # No two results share their random bits.
    assert max((raised[gap:] & raised[:-gap]).mean() for gap in range(1, 1100)) < 0.08


@pytest.mark.parametrize("dtype", ["complex32", "complex64", "complex128", "complex64x2"])
def test_complex(dtype):
    dtype = tc.dtype(dtype)
    parts = numpy.random.default_rng(0).integers(-1, 3, (2, 5, 6, 2))
    values = (parts[0] + 1j * parts[1])[..., 0 if dtype.lanes == 1 else slice(None)]
    tensor = tc.asarray(values, dtype=dtype)
    for name in (
        "sum",
        "prod",
        "mean",
        "cumulative_sum",
        "cumulative_prod",
        "all",
        "count_nonzero",
    ):
        result = getattr(tc, name)(tensor, axis=1)
        assert name in ("all", "count_nonzero") or result.dtype is dtype
        assert_allclose(numpy.array(result.tolist()), getattr(numpy, name)(values, axis=1), 1e-3)
    for order in (0, 1, 2, INF):
        result = vector_norm(tensor, axis=0, ord=order)
        assert (result.dtype.bits, result.dtype.lanes) == (dtype.bits // 2, dtype.lanes)
        assert_allclose(exact(result), numpy.linalg.norm(values, order, axis=0), 1e-3)
    for function in (tc.min, tc.argmax, tc.var, tc.softmax):
        with pytest.raises(TypeError, match="takes real values"):
            function(tensor)


@pytest.mark.large
def test_against_the_strict_standard():
    xp = pytest.importorskip("array_api_strict")
    calls = [
        (name, {"axis": axis, "keepdims": keep})
        for name in "sum prod mean var std min max any all count_nonzero argmin argmax".split()  # noqa: SIM905
        for axis in (None, 0, -1, (2, 0), ())
        for keep in (False, True)
        if not (name.startswith("arg") and isinstance(axis, tuple))
    ]
    for name, axis, initial in itertools.product(("sum", "prod"), (0, -1), (False, True)):
        calls.append((f"cumulative_{name}", {"axis": axis, "include_initial": initial}))
    for dtype in ("int8", "uint16", "int64", "uint64", "float32", "float64"):
        tensor = sample((3, 4, 5), dtype)
        for name, options in calls:
            if "int" in dtype and name in ("mean", "var", "std"):
                continue
            expected = numpy.from_dlpack(getattr(xp, name)(xp.asarray(tensor.numpy()), **options))
            result = getattr(tc, name)(tensor, **options).numpy()
            assert_allclose(result, expected, rtol=1e-4, atol=1e-30, err_msg=name, strict=True)


def test_errors_name_their_cause():
    matrix = tc.zeros((2, 3))
    for error, message, call in [
        (ValueError, "axis 2 is out of bounds", lambda: tc.sum(matrix, axis=2)),
        (ValueError, "repeat", lambda: tc.mean(matrix, axis=(0, -2))),
        (TypeError, "integer", lambda: tc.argmax(matrix, axis=(0, 1))),
        (ValueError, "needs an axis", lambda: tc.cumulative_sum(matrix)),
        (ValueError, "order", lambda: vector_norm(matrix, ord="fro")),
        (TypeError, "lane by lane", lambda: tc.sum(matrix, dtype="float32x2")),
        (TypeError, "imaginary", lambda: tc.sum([1j], dtype="float32")),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize(
    ("shape", "blocked"), [((3001,), 0), ((70, 90), 1), ((40, 3, 50), 0), ((2, 900), 1)]
)
@pytest.mark.parametrize("scheme", ["mxfp4", "nvfp4"])
@pytest.mark.large
def test_quantized_tensors_in_chunks(monkeypatch, scheme, shape, blocked):
    limit_chunks(monkeypatch, 500)
    values = sample(shape, "float32").numpy()
    with_nan = numpy.where(values == values.flat[1234], NAN, values)
    calls = [(f, {}) for f in (tc.sum, tc.prod, tc.mean, tc.min, tc.max, tc.argmin, tc.argmax)]
    calls += [(f, {}) for f in (tc.any, tc.all, tc.count_nonzero, tc.std, vector_norm)]
    calls += [(tc.var, {"correction": 1}), (tc.sum, {"dtype": "int4"}), (vector_norm, {"ord": 0})]
    for source, keepdims in [(values, False), (with_nan, True)]:
        quantized = tc.quantize(source, scheme, axis=blocked)
        for (function, options), axis in itertools.product(calls, (None, 0, -1)):
            result = function(quantized, axis=axis, keepdims=keepdims, **options)
            expected = function(quantized.dequantize(), axis=axis, keepdims=keepdims, **options)
            assert result.dtype is expected.dtype
            assert_allclose(exact(result), exact(expected), rtol=1e-6, atol=1e-5, strict=True)


def test_a_quantized_product_leaves_the_range_and_returns(monkeypatch):
    limit_chunks(monkeypatch, 2500)
    factors = numpy.repeat(numpy.float32([2.0**100, -1.5, 2.0**-100, 1]), [3200, 32, 3200, 32])
    quantized = tc.quantize(factors, "mxfp4")
    assert tc.prod(quantized, dtype="float64").item() == 1.5**32
    assert (tc.prod(quantized[:3200]).item(), tc.prod(quantized[3200:]).item()) == (INF, 0)
    assert tc.prod(quantized[3200:3232], dtype="int8").item() == 1


@pytest.mark.parametrize("dtype", ["complex32", "complex128", "complex64x2"])
def test_complex_tensors_in_chunks(monkeypatch, dtype):
    limit_chunks(monkeypatch, 100)
    dtype = tc.dtype(dtype)
    values = 1j ** numpy.random.default_rng(0).integers(4, size=(3, 40, 2))
    values[0], values[1, 30], values[2, 5] = 0, 0, 3 + 4j
    values = values[..., 0 if dtype.lanes == 1 else slice(None)]
    tensor = tc.asarray(values, dtype=dtype)
    for axis in (0, 1, (0, 1)):
        for name in ("prod", "any", "all", "count_nonzero"):
            result = getattr(tc, name)(tensor, axis=axis).tolist()
            assert_array_equal(result, getattr(numpy, name)(values, axis=axis))
        for order in (0, 1, INF):
            expected = numpy.linalg.vector_norm(values, axis=axis, ord=order)
            assert_array_equal(exact(vector_norm(tensor, axis=axis, ord=order)), expected)


@pytest.mark.large
def test_counts_past_32_bits():
    count = (1 << 32) + 5
    assert tc.sum(broadcast_view(tensor_of([3], "int8"), (count,))).item() == 3 * count


@pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")
@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "bfloat16", "float8_e4m3fn", "int8", "int32"]
)
@pytest.mark.cpu_only
def test_reads_stay_inside_the_storage(dtype):
    """The values end where an unreadable page begins."""
    size = 16 * mmap.PAGESIZE
    memory = mmap.mmap(-1, size + mmap.PAGESIZE)
    guard = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)) + size)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    for shape in [(257,), (256,), (3, 97), (8, 33), (9, 24), (100, 3), (2, 1030), (1, 90)]:
        nbytes = math.prod(shape) * tc.dtype(dtype).bits // 8
        zeros = tc.frombuffer(memoryview(memory)[size - nbytes : size], dtype=dtype, shape=shape)
        for tensor, axis in itertools.product((zeros, zeros[::-1], zeros.T), (None, 0, -1)):
            for function in (tc.sum, tc.prod, tc.max, tc.any, tc.argmax, tc.var):
                assert not exact(function(tensor, axis=axis)).any()


MEMORY_SCRIPT = """
import tensorcore as tc
from tensorcore._ops.reduce.functions import vector_norm

def peak():  # not ru_maxrss, which starts at the parent's
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024

narrow = tc.ones((1 << 13, 1 << 13), dtype="float4_e2m1fn")
scales = tc.ones((1 << 13, 1 << 8), dtype="float8_e8m0fnu")
quantized = tc.QuantizedTensor(narrow, scales, "mxfp4")
waves = tc.ones(1 << 26, dtype="complex32")
before = peak()
assert tc.prod(quantized[:2048]).item() == tc.prod(waves[: 1 << 24]).item() == 1
assert tc.all(waves).item() and vector_norm(waves[: 1 << 23], ord=float("inf")).item() == 1
assert tc.mean(quantized).item() == tc.max(quantized, axis=1)[-1].item() == 1
for function in (tc.sum, tc.std, tc.argmax, tc.all, vector_norm):
    for axis in (None, 0, 1):
        function(narrow, axis=axis)
assert peak() - before < 64 << 20
assert tc.max(narrow.reshape(2, -1), axis=0).nbytes == 16 << 20
assert peak() - before < 80 << 20
tc.cumulative_sum(narrow, axis=0, dtype="float4_e2m1fn")
assert peak() - before < 96 << 20
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.cpu_only
def test_memory_is_the_result_and_a_little_more():
    subprocess.run([sys.executable, "-c", MEMORY_SCRIPT], check=True)


@pytest.mark.parametrize("name", ["mean", "var", "std", "vector_norm"])
@pytest.mark.parametrize("quantized", [False, True])
def test_dtype_names_any_float_result(monkeypatch, name, quantized):
    limit_chunks(monkeypatch, 40)
    x = tc.asarray(numpy.random.default_rng(0).normal(1, 1, 200), dtype="bfloat16")
    x = tc.quantize(x, "nvfp4") if quantized else x
    values = numpy.asarray(x, "float32").astype("float64")
    ours, theirs = (tc.linalg, numpy.linalg) if name == "vector_norm" else (tc, numpy)
    function, wanted = getattr(ours, name), getattr(theirs, name)(values)
    assert function(x, dtype="float64").item() == pytest.approx(wanted, rel=1e-13)
    assert function(x, dtype="float16").item() == numpy.float16(wanted)
    for refused in ("int32", "complex64"):
        with pytest.raises(TypeError, match=f"{name} gives a real float format"):
            function(x, dtype=refused)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_scans_and_softmax_take_a_quantized_tensor_in_chunks(monkeypatch, axis):
    limit_chunks(monkeypatch, 1000)
    q = tc.quantize(numpy.random.default_rng(0).normal(0, 1, (9, 11, 70)), "nvfp4")
    calls = [
        lambda x: tc.softmax(x, axis),
        lambda x: tc.cumulative_sum(x, axis=axis, include_initial=True),
        lambda x: tc.cumulative_prod(x, axis=axis, dtype="float64"),
    ]
    wanted = [call(q.dequantize()).numpy() for call in calls]
    dequantize = tc.QuantizedTensor.dequantize

    def only_chunks(part):
        assert part.size <= 1000
        return dequantize(part)

    monkeypatch.setattr(tc.QuantizedTensor, "dequantize", only_chunks)
    for call, values in zip(calls, wanted, strict=True):
        numpy.testing.assert_allclose(call(q).numpy(), values, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "place"), [(tc.sum, "at index 15 "), (tc.cumulative_sum, r"at index \(15, 1\) ")]
)
def test_an_overflow_in_a_chunk_is_placed_in_the_whole(monkeypatch, function, place):
    limit_chunks(monkeypatch, 100)
    values = numpy.ones((20, 32), "float32")
    values[15] = 32768
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match=place):
        function(tc.quantize(values, "mxfp4"), axis=1, dtype="float16")


@pytest.mark.parametrize("count", [20, 1300])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("first", [100, -100])
def test_complex_products_survive_leaving_the_range(monkeypatch, count, dtype, first):
    exponents = [first] * count + [-first] * count
    x = tc.asarray([[2.0**exponent * 1j, 1] for exponent in exponents], dtype)
    assert tc.prod(x, axis=0).tolist() == [1, 1] and tc.prod(x).item() == 1
    assert tc.prod(x.view(f"{dtype}x2")).tolist() == [1, 1]
    running = tc.cumulative_prod(x, axis=0)
    assert running[-2:].tolist() == [[2.0**first * -1j, 1], [1, 1]]
    assert abs(running[count, 0].item()) == (float("inf") if first > 0 else 0)
    limit_chunks(monkeypatch, 16 * count // 10)
    assert tc.prod(x).item() == 1
