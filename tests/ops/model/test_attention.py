"""Attention, against its formula in NumPy's float64, and against torch."""

import subprocess
import sys

import numpy as np
import pytest
from array_samples import emulating
from numpy.testing import assert_allclose, assert_array_equal

import tensorcore as tc
from tensorcore._ops.model import attention_chunks


def exact(x):
    x = x.dequantize() if isinstance(x, tc.QuantizedTensor) else x
    return x.astype("float64").numpy()


def oracle(q, k, v, causal=False, mask=None, scale=None):
    q, k, v = map(exact, (q, k, v))
    k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    tokens, length = scores.shape[-2:]
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(tokens, length, length - tokens, bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def check(q, k, v, dtype="float32", **options):
    result, info = tc.attention(q, k, v, **options), tc.finfo(dtype)
    assert result.dtype is tc.dtype(dtype)
    error = 1e-13 if info.bits == 64 else 5e-6
    expected = oracle(q, k, v, **options)
    assert_allclose(exact(result), expected, info.eps / 2 + error, error, strict=True)


def normal(rng, shape, dtype="float32"):
    return tc.asarray(rng.standard_normal(shape), "float64").astype(dtype)


def operands(rng, heads, key_heads, tokens, length, width, value_width, dtype="float32"):
    shapes = (heads, tokens, width), (key_heads, length, width), (key_heads, length, value_width)
    return [normal(rng, shape, dtype) for shape in shapes]


def masks(rng, heads, tokens, length):
    shown = rng.random((heads, tokens, length)) < 0.7
    shown[0, 0], shown[..., : length // 2 + 1 : 3] = False, False
    bias = rng.standard_normal(shown.shape, np.float32)
    return [None, shown, np.where(shown, bias, -np.inf)[0], np.arange(length) >= length * 2 // 3]


# Heads, those of the keys, tokens, keys, width, and the values' width.
SHAPES = [
    *[(1, 1, 1, 1, 1, 1), (6, 2, 1, 70, 32, 16), (2, 1, 1, 600, 16, 16), (2, 2, 7, 5, 5, 3)],
    *[(2, 1, 37, 75, 40, 136), (4, 1, 2, 2100, 64, 48), (2, 1, 9, 2200, 8, 24)],
    *[(3, 1, 150, 300, 64, 64), (2, 2, 290, 131, 17, 33), (15, 1, 1, 257, 128, 80)],
]


@pytest.mark.parametrize("shape", emulating(SHAPES, *map(str, SHAPES[:5])), ids=str)
def test_shapes_and_masks(shape):
    rng = np.random.default_rng(0)
    q, k, v = operands(rng, *shape)
    for mask in masks(rng, shape[0], shape[2], shape[3]):
        for causal in (False, True):
            check(q, k, v, causal=causal, mask=mask)


@pytest.mark.parametrize(
    ("queries", "cache", "result"),
    [
        ("bfloat16", "bfloat16", "bfloat16"),
        ("float16", "float8_e4m3fn", "float16"),
        ("bfloat16", "float16", "float32"),
        ("float8_e5m2", "float6_e3m2fn", "float32"),
        ("float32", "int4", "float32"),
        ("float32", "int64", "float32"),
        ("float64", "float32", "float64"),
    ],
)
def test_formats_round_once(queries, cache, result):
    rng = np.random.default_rng(1)
    k, v = normal(rng, (2, 2, 50, 16), cache)
    for tokens in (1, 19):
        check(normal(rng, (4, tokens, 16), queries), k, v, result, causal=True)


def test_views_of_a_cache_and_broadcast_batches():
    rng = np.random.default_rng(2)
    cache = tc.full((2, 1, 90, 2, 16), np.nan, dtype="float16")
    cache[:, :, :33] = normal(rng, (2, 1, 33, 2, 16))
    k, v = tc.permute_dims(cache[:, :, :33], (0, 1, 3, 2, 4))
    q = normal(rng, (3, 16, 4, 2)).mT[..., ::-1]
    check(tc.permute_dims(q, (0, 3, 2, 1)), k, v[0], causal=True, scale=-0.3)
    flat = tc.attention(k[0, 0], k[0, 0], v[0, 0])
    assert flat.tolist() == tc.attention(k, k, v)[0, 0].tolist()


@pytest.fixture(params=[1 << 20, 700], ids=["whole", "in chunks"])
def chunk(request, monkeypatch):
    class Small:
        reduction_chunk = request.param

        def __init__(self, device):
            self.attention = backend_of(device).attention

    backend_of = attention_chunks.backend_of
    monkeypatch.setattr(attention_chunks, "backend_of", Small)


SCHEMES = ["int8:32", "mxfp4", "nvfp4", "nf4", "q4_1", "int4:tensor", "e4m3fn:8x8"]


@pytest.mark.parametrize("scheme", emulating(SCHEMES, "int8:32"))
@pytest.mark.parametrize("axis", [-1, -2])
def test_quantized_keys_and_values(scheme, axis, chunk):
    rng = np.random.default_rng(3)
    q, mask = normal(rng, (2, 4, 13, 32)), masks(rng, 4, 13, 64)[1]
    k = tc.quantize(normal(rng, (2, 2, 64, 32)), scheme, axis=axis)
    v = tc.quantize(normal(rng, (2, 64, 32)), scheme, axis=axis)
    check(q, k, v, causal=True, mask=mask)
    check(q[:, :, :1], k.dequantize("bfloat16"), v)
    check(q[:, :, :1], k[:, :, 8:29], v[:, 8:29])
    odd = tc.quantize(normal(rng, (70, 72)), scheme, axis=axis)
    check(normal(rng, (1, 3, 72)), odd[None], odd[None])


@pytest.mark.large
def test_zero_points_permutations_and_wide_scales():
    rng = np.random.default_rng(4)
    q, values = normal(rng, (2, 3, 64)), normal(rng, (2, 40, 64))
    scheme = tc.Scheme("uint4", block=16, zero_point=True)
    k = tc.quantize(values, scheme)
    order = tc.asarray(rng.permutation(64), "int32")
    permuted = tc.QuantizedTensor(
        **k.planes(), scheme=scheme.replace(permuted=True), permutation=order
    )
    for v in (k, permuted, tc.quantize(values, tc.Scheme("int8", block="row", scale="float64"))):
        check(q, k, v)
        check(q, v, k)


@pytest.mark.large
def test_quantized_scales_and_a_long_cache():
    rng = np.random.default_rng(4)
    k = tc.quantize(normal(rng, (1, 6200, 256)), "q4_k")
    check(normal(rng, (2, 1, 256)), k, k, causal=True)


def test_float64(chunk):
    rng = np.random.default_rng(5)
    for shape in [(4, 2, 9, 30, 40, 3), (1, 1, 45, 20, 2, 2)]:
        q, k, v = operands(rng, *shape, "float64")
        for mask in masks(rng, shape[0], shape[2], shape[3])[:3]:
            check(q, k, v, "float64", causal=True, mask=mask)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("tokens", "length"), [(1, 600), (20, 70), pytest.param(20, 2100, marks=pytest.mark.large)]
)
def test_huge_logits(dtype, tokens, length):
    """Scores are exact multiples of 2^100, so the keys that tie for the greatest share equally."""
    rng = np.random.default_rng(6)
    q, k = (tc.asarray(rng.integers(-1, 2, (1, n, 16)) * 2.0**50, dtype) for n in (tokens, length))
    v = normal(rng, (1, length, 16), dtype)
    check(q, k, v, dtype, scale=1)
    check(abs(q), -abs(k) - 2.0**50, v, dtype, scale=1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tokens", [2, 20])
def test_nan_reaches_only_the_rows_that_see_it(dtype, tokens):
    q, k, v = operands(np.random.default_rng(7), 1, 1, tokens, 30, 16, 16, dtype)
    k[0, -1] = np.nan
    assert tc.isnan(tc.attention(q, k, v, causal=True)).any(-1)[0].tolist() == [
        *[False] * (tokens - 1),
        True,
    ]
    for mask in (np.arange(30) < 29, np.where(np.arange(30) < 29, 0, -np.inf)):
        assert tc.allclose(
            tc.attention(q, k, v, mask=mask), tc.attention(q, k[:, :29], v[:, :29]), atol=1e-6
        )


def test_empty_axes():
    for shape in [(0, 0, 2, 3, 4, 5), (0, 1, 2, 3, 4, 5), (2, 1, 0, 3, 4, 5), (2, 1, 2, 3, 4, 0)]:
        result = tc.attention(*operands(np.random.default_rng(0), *shape))
        assert result.shape == (shape[0], shape[2], shape[5])
    assert tc.attention(tc.ones((1, 4)), tc.ones((0, 4)), tc.ones((0, 2))).tolist() == [[0, 0]]
    assert tc.attention(tc.ones((1, 0)), tc.ones((2, 0)), [[1.0], [2.0]]).tolist() == [[1.5]]


def test_lanes_attend_one_by_one():
    rng = np.random.default_rng(8)
    q, k, v = normal(rng, (3, 4, 2)), normal(rng, (2, 5, 4))[:1], normal(rng, (1, 5, 3, 2))
    laned = [x.view("float32x2")[..., 0] for x in (q, v)]
    result = tc.attention(laned[0], k, laned[1], causal=True)
    for lane in range(2):
        expected = oracle(q[None, ..., lane], k, v[..., lane], causal=True)
        assert_allclose(result.numpy()[..., lane], expected, atol=1e-6)


def test_the_policy_rounds_the_result_but_not_the_products():
    q, k, v = operands(np.random.default_rng(9), 1, 1, 4, 9, 8, 8, "bfloat16")
    wide = tc.attention(q.astype("float32"), k, v)
    with tc.policy(rounding="up", precision="bfloat16"):
        assert tc.attention(q, k, v).tolist() == wide.astype("bfloat16").tolist()


@pytest.mark.cpu_only
def test_threads_change_no_bit():
    rng = np.random.default_rng(10)
    for shape in [(4, 1, 1, 5000, 32, 32), (2, 1, 300, 300, 8, 8)]:
        q, k, v = operands(rng, *shape)
        results = [tc.policy(threads=n)(tc.attention)(q, k, v, causal=True) for n in (1, 3)]
        assert_array_equal(*results)


@pytest.mark.parametrize(
    ("shapes", "options", "error", "message"),
    [
        ([(4,), (3, 4), (3, 4)], {}, ValueError, "needs an axis of tokens"),
        ([(2, 4), (3, 5), (3, 4)], {}, ValueError, "differ in width"),
        ([(2, 4), (3, 4), (2, 4)], {}, ValueError, "heads or tokens"),
        ([(3, 2, 4), (2, 3, 4), (2, 3, 4)], {}, ValueError, "not a multiple"),
        ([(1, 2, 4), (0, 3, 4), (0, 3, 4)], {}, ValueError, "not a multiple"),
        ([(2, 1, 2, 4), (3, 1, 3, 4), (1, 3, 4)], {}, ValueError, "batch axes"),
        ([(2, 4)] * 3, {"mask": [True] * 3}, ValueError, "a mask of shape"),
        ([(2, 4)] * 3, {"mask": [1, 0]}, TypeError, "booleans, or floats"),
        ([(2, 4)] * 3, {"scale": np.inf}, ValueError, "finite"),
    ],
)
def test_bad_arguments(shapes, options, error, message):
    with pytest.raises(error, match=message):
        tc.attention(*map(tc.ones, shapes), **options)


def test_torch_agrees():
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(11)
    ours = operands(rng, 4, 2, 21, 21, 16, 8)
    theirs = [torch.tensor(x.numpy()) for x in ours]
    for mask in masks(rng, 4, 21, 21)[:3]:
        given = None if mask is None else torch.tensor(mask)
        expected = torch.nn.functional.scaled_dot_product_attention(
            *theirs, given, is_causal=mask is None, enable_gqa=True
        )
        assert_allclose(tc.attention(*ours, mask=mask, causal=mask is None), expected, atol=2e-6)


@pytest.mark.cpu_only
def test_the_scores_are_never_held_whole():
    script = """
import tensorcore as tc
for dtype, tokens in [("float32", 8192), ("float64", 3500)]:
    x = tc.ones((tokens, 2), dtype)
    tc.attention(x, x, x, causal=True)
assert tc.memory_stats()["peak_bytes"] < 64 << 20
"""
    subprocess.run([sys.executable, "-c", script], check=True)
