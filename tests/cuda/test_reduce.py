"""Each way of sharing a reduction among threads, beside the CPU's results."""

import itertools
import math
from types import SimpleNamespace

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reduction_samples import REAL_FORMATS, exact, tensor_of

import tensorcore as tc
from tensorcore._backend.cuda.reduce import launches, thread_groups
from tensorcore._ops.reduce import chunks

norm = tc.linalg.vector_norm
EXACT = [tc.sum, tc.max, tc.argmin, tc.count_nonzero, tc.cumulative_sum]
ROUNDED = [tc.std, tc.softmax]

# A stored shape, the key of a view of it, and the axes.
LAYOUTS = {
    "one row in parts": ((17001,), ..., 0),
    "a row that starts off its alignment": ((2100,), slice(3, None), 0),
    "reversed and stepped": ((2100,), slice(None, None, -2), 0),
    "short rows": ((300, 3), ..., 1),
    "a warp for each row": ((9, 520), ..., 1),
    "rows that end inside a run": ((5, 137), ..., 1),
    "columns": ((45, 136), ..., 0),
    "columns off their alignment": ((45, 137), (..., slice(1, None)), 0),
    "columns in parts": ((1100, 12), ..., 0),
    "odd columns": ((333, 3), ..., 0),
    "a middle axis": ((5, 20, 6), ..., 1),
    "several lines": ((7, 3, 40), ..., (0, 2)),
    "short lines": ((20, 5, 2), ..., (0, 2)),
    "no axes": ((5, 7), ..., ()),
}


@pytest.fixture(autouse=True)
def early_parts(monkeypatch):
    monkeypatch.setattr(thread_groups, "UNSPLIT_ROW_BLOCKS", 4)
    monkeypatch.setattr(launches, "_plan", launches._plan.__wrapped__)


def small_integers(shape, dtype):
    """Their totals are the same in any order."""
    return tensor_of(numpy.random.default_rng(0).integers(-7, 8, shape), dtype)


def check(function, ours, theirs, **options):
    result, expected = function(ours, **options), function(theirs, **options)
    assert (result.device, result.dtype) == (ours.device, expected.dtype)
    if function in EXACT:
        assert_array_equal(exact(result), exact(expected), function.__name__, strict=True)
        return
    info = tc.finfo(result.dtype)
    relative = max(32 * info.eps if info.bits > 16 else info.eps, 1e-12)
    assert_allclose(exact(result), exact(expected), relative, info.smallest_normal, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "int4", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(gpu, layout, dtype):
    shape, key, axis = LAYOUTS[layout]
    base = small_integers(shape, dtype)
    for function in EXACT + ROUNDED:
        if isinstance(axis, int) or function not in (tc.argmin, tc.cumulative_sum):
            check(function, base.to_device(gpu)[key], base[key], axis=axis)


@pytest.mark.parametrize("dtype", REAL_FORMATS, ids=str)
def test_every_code(gpu, dtype):
    data = numpy.random.default_rng(1).bytes(64 * 8 * dtype.bits // 8)
    codes = tc.frombuffer(data, dtype, shape=(64, 8))
    for function, axis in itertools.product((tc.max, tc.argmin, tc.count_nonzero), (0, 1)):
        check(function, codes.to_device(gpu), codes, axis=axis)
    check(tc.sum, codes.to_device(gpu), codes, axis=())


def test_indices_count_in_row_major_order(gpu):
    base = small_integers((6, 50, 7), "float32")
    for order in itertools.permutations(range(3)):
        check(tc.argmin, *(tc.permute_dims(x, order) for x in (base.to_device(gpu), base)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_parts_of_products_and_norms(gpu, dtype):
    factors = tensor_of(numpy.random.default_rng(2).uniform(0.9, 1.1, 17001), dtype)
    for function in (tc.prod, tc.cumulative_prod, norm):
        check(function, factors.to_device(gpu), factors)
    check(norm, factors.to_device(gpu), factors, ord=-7.5)


@pytest.mark.parametrize("shape", [(4000,), (300, 8), (8, 304)])
def test_the_bits_do_not_depend_on_the_address(gpu, shape):
    size = math.prod(shape)
    values = numpy.random.default_rng(3).normal(size=size).astype("float32")
    aligned = tc.asarray(values, device=gpu).reshape(shape)
    shifted = tc.asarray(numpy.append(values[:1], values), device=gpu)[1:].reshape(shape)
    raw = tc.asarray(numpy.frombuffer(b"x" + values.tobytes(), "u1"), device=gpu)
    for other, axis in itertools.product((shifted, raw[1:].view("float32")), (0, -1)):
        for function in (tc.sum, tc.var):
            result = function(other.reshape(shape), axis=axis)
            assert result.tobytes() == function(aligned, axis=axis).tobytes()


def test_an_overflow_among_parts(gpu):
    values = tc.ones((1100, 12), dtype="float16", device=gpu)
    values[:, 7:] = 100
    with tc.policy(overflow="raise"):
        with pytest.raises(OverflowError, match=r"110000\.0 at index 7 does not fit float16"):
            tc.sum(values, axis=0)
        with pytest.raises(OverflowError, match=r"65600\.0 at index \(655, 7\) does not fit"):
            tc.cumulative_sum(values, axis=0)


def test_chunks_stay_on_their_device(gpu, monkeypatch):
    monkeypatch.setattr(chunks, "backend_of", lambda _: SimpleNamespace(reduction_chunk=64))
    values = small_integers((2, 96), "float32") + 0.5
    ours, theirs = (tc.quantize(x, "mxfp4") for x in (values.to_device(gpu), values))
    for function in (tc.sum, tc.argmin, tc.count_nonzero, tc.std, tc.mean, norm):
        check(function, ours, theirs)
    check(tc.prod, ours, theirs, dtype="float64")
