"""Flush-to-zero or a rounding mode that another library has left on changes no result."""

import ctypes
import ctypes.util
import math
import pickle
import platform
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import tensorcore as tc

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="sets MXCSR through fenv_t"
)

# Python's own parser follows the mode, so the calls are compiled before it is set.
CALLS = """
    x.tolist(); x[1].item(); float(x[1]); complex(x[1]); bool(x[1]); math.ceil(x[1]); repr(x)
    math.floor(-x[1]); f"{x[1]:e}"; round(x[1], 330); x.__array__(np.float64); np.nansum(x)
    np.cbrt(x); x == tiny; x > tiny; x < -tiny; x * tiny; x + tiny; x + 0.1; tiny in x; x ** tiny
    tc.logical_and(x, tiny); tc.where(x, x, tiny); tc.where(tiny, x, 1); tc.clip(x, tiny, 1)
    tc.nan_to_num(x / x, nan=tiny); tc.asarray([tiny], "bool"); tc.full(2, tiny, x.dtype)
    tc.asarray([2**53 + 1, tiny], x.dtype); tc.arange(0, four, tiny, dtype=x.dtype)
    tc.linspace(0, tiny, 4, dtype=x.dtype); tc.sort(x); tc.argsort(x); tc.topk(x, 3); tc.nonzero(x)
    tc.unique_all(x); tc.searchsorted(tc.sort(x), x); tc.searchsorted(tc.sort(x), tiny)
    tc.isin(x, x[:1]); tc.isin(x, [tiny]); tc.diff(x, prepend=tiny); tc.triu(m); tc.sum(x)
    tc.mean(x); tc.std(x); tc.prod(x[1:2]); tc.max(x); tc.argmin(x); tc.count_nonzero(x)
    tc.var(m, correction=0.1); tc.cumulative_sum(x); tc.linalg.vector_norm(x, ord=3); z * 2; abs(z)
    z == 0; tc.sqrt(z); tc.prod(z[1:2]); tc.cumulative_prod(z[1:]); tc.unique_values(z); z.tolist()
    m @ tc.eye(2, dtype=x.dtype); tc.linalg.svdvals(m); tc.linalg.qr(m); tc.linalg.slogdet(m)
    tc.linalg.matrix_rank(m); tc.linalg.matrix_rank(m, rtol=tiny); tc.linalg.matrix_norm(m, ord=1)
    tc.quantize(m, "nvfp4"); tc.quantize(m, "mxfp4"); tc.quantize(m, "int8:row"); q.dequantize()
    tc.quantize(rows, "int4:tensor:zero_point"); tc.quantize(rows, "mxfp4:search"); q @ ones
    ones @ q.T; np.asarray(q); tc.sum(q); q[[1, 0]]; pickle.loads(pickle.dumps(q))
    tc.Scheme("int8", tensor_scale=tiny).tensor_scale; tc.knn(rows[:20], rows, 2)
    tc.QuantizedTensor(q.codes, q.scales, q.scheme, tensor_scale=tiny); tc.knn(ones, q, 2, "l1")
    tc.pairwise_distance(rows, q, "cosine"); tc.pairwise_distance(rows); tc.pairwise_distance(q)
    tc.FlatIndex(q, "inner_product").search(ones, 2); tc.FlatIndex(rows).search(rows[:20], 2)
    tc.random.Generator(0).normal(0, tiny, 4, dtype=x.dtype)
    tc.random.Generator(0).uniform(0, nine, 4, dtype=x.dtype)
    tc.random.Generator(0).uniform(0.1, 0.7, 99, dtype=x.dtype)
    tc.random.Generator(0).truncated_normal(0, nine, size=4, dtype=x.dtype)
"""


@contextmanager
def hostile_float_mode():
    """Flush-to-zero, denormals-are-zero, and rounding upward. Gives a reader of the mode."""
    libm = ctypes.CDLL(ctypes.util.find_library("m"))

    def environment():
        words = (ctypes.c_uint32 * 8)()
        libm.fegetenv(words)
        return words

    saved, changed = environment(), environment()
    changed[7] |= 0xC040
    libm.fesetenv(changed)
    try:
        yield lambda: environment()[7] & 0xE040
    finally:
        libm.fesetenv(saved)


@pytest.mark.parametrize("size", [64, 200_000])
def test_casts_keep_subnormals(size):
    tiny = np.resize([2.0**-149, -(2.0**-130), 2.0**-127, 1 + 2.0**-30, 2.0**-25, 1e-320], size)
    formats = ["float64", "float32", "bfloat16", "float16", "e4m3fn", "e8m0", "bool"]
    sources = [tc.asarray(tiny, dtype) for dtype in formats]

    def results():
        casts = [x.astype(dtype) for x in sources for dtype in formats]
        casts += [x.astype("int8", rounding="up") for x in sources]
        casts += [tc.asarray([2.0**-149, 2**53 + 1], dtype) for dtype in formats]
        return [cast.tobytes() for cast in casts]

    expected = results()
    with hostile_float_mode() as mode:
        actual, after = results(), mode()
    assert after == 0xC040
    assert actual == expected


def test_a_subnormal_is_not_zero():
    x = tc.asarray([0, 2.0**-130])
    with hostile_float_mode():
        values, places = x.tolist(), tc.searchsorted(x, x)
    assert values == [0, 2.0**-130] and places.tolist() == [0, 1]


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("format", "tiny"), [("float32", 1e-39), ("bfloat16", 1e-39), ("float64", 1e-310)]
)
def test_every_kind_of_call_gives_the_same_bits(format, tiny):
    x = tc.asarray([0, tiny, -2 * tiny, 3 * tiny], format)
    rows = tc.asarray(np.random.default_rng(0).normal(size=(300, 64)) * tiny, format)
    names = {"tc": tc, "np": np, "math": math, "pickle": pickle, "tiny": tiny, "x": x, "rows": rows}
    names |= {"m": x.reshape(2, 2), "z": x + 0j, "q": tc.quantize(rows * 1e3, "nvfp4")}
    names |= {"ones": tc.ones(64), "four": 4 * tiny, "nine": 9 * tiny}
    different = []
    for call in CALLS.strip().replace("\n", ";").split(";"):
        code = compile(call.strip(), "call", "eval")
        expected = eval(code, names)
        with hostile_float_mode() as mode:
            found, after = eval(code, names), mode()
        assert after == 0xC040, call
        if pickle.dumps(found) != pickle.dumps(expected):
            different.append(call.strip())
    assert not different


def test_the_mode_comes_back_after_an_error():
    with hostile_float_mode() as mode:
        for call in (lambda: tc.ones(2).item(), lambda: tc.ones(2) + tc.ones(3)):
            with pytest.raises((TypeError, ValueError)):
                call()
            assert mode() == 0xC040


@pytest.mark.cpu_only
def test_limits_and_threads_that_start_under_the_mode_are_right():
    script = f"""if True:
        import runpy
        with runpy.run_path({str(Path(__file__))!r})["hostile_float_mode"]():
            import tensorcore as tc
            least = tc.finfo("float64").smallest_subnormal
            with tc.policy(threads=3):
                x = tc.full(1 << 22, least, "float64")
                count, distinct = tc.count_nonzero(x + x), tc.isin(x, [0.0])
        assert least == 5e-324 and count == 1 << 22 and not distinct.any()
    """
    subprocess.run([sys.executable, "-c", script], check=True)
