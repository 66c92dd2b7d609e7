"""Quantized by quantized, which the CPU sums as integers where the pair has an integer form."""

import subprocess
import sys
from functools import cache, partial

import numpy as np
import pytest
from oracle import from_codes, values_of
from plane_oracle import UNNAMED, plane_values, random_tensor
from product_checks import assert_within_bound, at_the_edge

import tensorcore as tc
from tensorcore._ops.matmul import rounding

pytestmark = pytest.mark.cpu_only
needs_integer_kernels = pytest.mark.skipif(
    tc.instruction_set() == "generic", reason="this set has only the float kernels"
)

# Between them, these have each reader of codes and of scales, and each kind of block.
INTEGER_FORMS = {
    **{
        name: tc.scheme(name)
        for name in (
            *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
            *("iq4_nl", "iq4_xs", "sign", "mxfp4", "mxfp6_e2m3", "mxint8", "nvfp4"),
            *("int8:32", "int8:256", "int8:row", "int8:tensor", "int7:16:bf16", "int2:64:e5m2"),
            *("uint4:128:f16:zero_point", "uint8:64:zero_point", "uint6:1024:e4m3fnuz"),
            *("int4:8x32", "uint3:row:offset"),
        )
    },
    "uneven 2 bits": tc.Scheme("uint2", block=16, codebook=[-5, -0.25, 1, 7.5]),
    "uneven 5 bits": tc.Scheme("uint5", codebook=np.arange(32) ** 2 // 4 - 99, offset=True),
    "fp6 sub-scales": tc.Scheme("int4", scale=tc.Scheme("float6_e2m3fn", block=4)),
    "signed 5 bits, 7-bit sub-scales": tc.Scheme("int5", scale=tc.Scheme("int7", block=8)),
    "6 bits, 3-bit sub-scales": tc.Scheme("int6", block=16, scale=tc.Scheme("int3", block=32)),
    "4 bits, long super-blocks": tc.Scheme("int4", block=16, scale=tc.Scheme("int8", block=128)),
    "6 bits with sub-offsets": tc.Scheme("uint6", offset=True, scale=tc.Scheme("uint8", block=8)),
}
SCHEMES = {
    **{scheme.name: scheme for scheme in tc.schemes()},
    **INTEGER_FORMS,
    **UNNAMED,
    "blocks of 48": tc.scheme("int8:48"),
}


def with_terms(scheme, shape, axis=-1, seed=0):
    """A tensor, its values, and the magnitudes that the error bound counts."""
    q = random_tensor(scheme, shape, axis, seed)
    values = plane_values(q, "float64")
    if not q.scheme.offset:
        return q, values, abs(values)
    planes = {**q.planes(), "offsets": tc.zeros_like(q.offsets)}
    scaled = plane_values(tc.QuantizedTensor(**planes, scheme=q.scheme, axis=q.axis), "float64")
    return q, values, abs(scaled) + abs(values - scaled)


def check(lhs, rhs, note=""):
    """The bound of docs/matmul.md, for `lhs @ rhs.mT`."""
    (a, left, left_sizes), (b, right, right_sizes) = lhs, rhs
    bound = (min(left.shape[-1], 4096) + 8) * 2.0**-24 * (left_sizes @ right_sizes.mT)
    wrong = ~(abs((a @ b.mT).numpy() - left @ right.mT) <= bound)
    assert not wrong.any(), f"{note}: wrong at {np.argwhere(wrong)[:3].tolist()}"


@cache
def few_rows(name, turn):
    return with_terms(SCHEMES[name], ((1, 3, 9)[turn], 293), seed=1)


@pytest.mark.parametrize("name", SCHEMES)
def test_every_pair_of_schemes(name):
    own = with_terms(SCHEMES[name], (19, 293))
    for number, other in enumerate(SCHEMES):
        check(few_rows(other, number % 3), own, other)
        check(own, few_rows(other, (number + 1) % 3), other)


@pytest.mark.parametrize("name", INTEGER_FORMS)
def test_each_form_at_ragged_edges(name):
    shapes = [(8, 32), (53, 77), (101, 1024), (50, 1301), (12, 2816), (9, 8192 + 512 + 40)]
    for columns, k in shapes:
        weights = with_terms(INTEGER_FORMS[name], (columns, k))
        for rows, scheme in [(1, "int8:32"), (2, "int8:256"), (4, "int8:16"), (6, "int8:row")]:
            check(with_terms(scheme, (rows, k), seed=1), weights, f"{rows} x {k} x {columns}")


@pytest.mark.parametrize("name", INTEGER_FORMS)
def test_nothing_outside_a_plane_is_touched(name):
    for columns, k in [(48, 64), (48, 577), (16, 1024)]:
        q = random_tensor(INTEGER_FORMS[name], (columns, k))
        for side in (0, 1):
            guarded = q.map_planes(partial(at_the_edge, side=side))
            for rows in (1, 4):
                x = random_tensor("int8:32", (rows, k))
                values = at_the_edge(x.dequantize(), side)
                assert (x @ guarded.T).tobytes() == (x @ q.T).tobytes()
                assert (guarded[-rows:] @ q.T).tobytes() == (q[-rows:] @ q.T).tobytes()
                tc.matmul(values, guarded.T, precision="int8:32")


def filled(scheme, codes):
    """With every scale 1, and every offset and zero point 0."""
    scheme, shape = tc.scheme(scheme), codes.shape
    planes = {
        plane.role: tc.full(plane.shape(shape, 1), int("scale" in plane.role)).astype(plane.dtype)
        for plane in scheme.stored_planes
    }
    planes["codes"] = from_codes(codes, scheme.element)
    return tc.QuantizedTensor(**planes, scheme=scheme)


@pytest.mark.parametrize("name", INTEGER_FORMS)
def test_extreme_codes_never_saturate(name):
    """Each code meets the largest of both signs, in sums that float32 holds exactly."""
    codes = np.arange(256) % (1 << INTEGER_FORMS[name].element.bits)
    weights = filled(INTEGER_FORMS[name], np.repeat(codes[:, None], 256, 1))
    for scheme in ("int8:32", "int8:row"):
        for count in (2, 4):
            rows = filled(scheme, np.repeat([[128], [127]] * (count // 2), 256, 1))
            expected = plane_values(rows) @ plane_values(weights).T
            np.testing.assert_array_equal((rows @ weights.T).numpy(), expected)


@pytest.mark.parametrize("name", ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"])
def test_extreme_codes_meet_every_sub_scale(name):
    scheme = tc.scheme(name)
    sub_scale = scheme.scale.element
    pairs = np.indices((1 << scheme.element.bits, 1 << sub_scale.bits)).reshape(2, -1, 1)
    planes = filled(scheme, np.repeat(pairs[0], 256, 1)).planes()
    planes["scales"] = from_codes(np.repeat(pairs[1], 256 // scheme.block, 1), sub_scale)
    weights = tc.QuantizedTensor(**planes, scheme=scheme)
    rows = filled("int8:256", np.repeat([[128], [127]], 256, 1))
    expected = plane_values(rows, "float64") @ plane_values(weights, "float64").T
    np.testing.assert_allclose((rows @ weights.T).numpy(), expected, rtol=2.0**-22)


@pytest.mark.parametrize("k", [1 << 17, (1 << 17) + 32])
@pytest.mark.parametrize("rows", [1, 4])
def test_long_rows_never_wrap(k, rows):
    q = filled("int8:row", np.full((8, k), 128))
    assert (q[:rows] @ q.T).tolist() == [[k * 2.0**14] * 8] * rows


@needs_integer_kernels
@pytest.mark.parametrize("name", [name for name, s in INTEGER_FORMS.items() if not s.offset])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_block_is_summed_exactly(name, rows):
    """Products of scaled values would round, and leave a trace of the terms that cancel here."""
    scheme = INTEGER_FORMS[name]
    codes = np.random.default_rng(0).integers(0, 1 << scheme.element.bits, (40, 1))
    planes = random_tensor(scheme, (40, 256)).planes()
    planes["codes"] = from_codes(np.repeat(codes, 256, 1), scheme.element)
    weights = tc.QuantizedTensor(**planes, scheme=scheme)
    codes = tc.asarray(np.tile([101, -37, -53, -11], (rows, 64)), dtype="int8")
    x = tc.QuantizedTensor(codes, tc.full((rows, 8), 0.7), "int8:32")
    assert not (x @ weights.T).numpy().any()
    assert not (weights @ x.T).numpy().any()


@pytest.mark.parametrize("name", ["q4_0", "q6_k", "q4_k", "int4:8x32"])
def test_batches_views_and_either_side(name):
    scheme = INTEGER_FORMS[name]
    for left, right in [
        ((3, 5, 300), (20, 300)),
        ((2, 1, 300), (20, 300)),
        ((3, 1, 300), (3, 9, 300)),
        ((2, 1, 6, 300), (3, 70, 300)),
        ((300, 64), (70, 64)),
    ]:
        rows, weights = with_terms("int8:32", left), with_terms(scheme, right)
        check(rows, weights)
        check(weights, rows)
    (x, left, _), (q, right, _) = with_terms("int8:32", (9, 512)), with_terms(scheme, (64, 1024))
    for key in [np.s_[8:, 256:768], np.s_[::-1, :512], np.s_[3::2, 512:], np.s_[:, 5:517]]:
        for part in (np.s_[:1], np.s_[::-2]):
            assert_within_bound(x[part] @ q[key].T, left[part], right[key].T)


def test_the_result_takes_any_format_and_place():
    (x, left, _), (q, right, _) = with_terms("int8:32", (5, 96)), with_terms("q4_0", (70, 96))
    sums, out = x @ q.T, tc.zeros((70, 10), "bfloat16")[:, ::2].T
    tc.matmul(x, q.T, dtype="bfloat16", out=out)
    assert out.tolist() == sums.astype("bfloat16").tolist()
    assert_within_bound(tc.matmul(x, q.T, dtype="float64"), left, right.T, roundoff=2.0**-52)
    assert tc.matmul(x, q.T, dtype="complex64").tolist() == sums.tolist()
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match="does not fit"):
        tc.matmul(x, q.T, dtype="float8_e4m3fn")


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "q6_k", "uint8:64:zero_point"])
def test_the_same_bits_at_any_thread_count(name):
    weights = random_tensor(name, (700, 1280))
    for rows in (1, 2, 5, 300):
        x, results = random_tensor("int8:32", (rows, 1280)), set()
        for threads in (1, 2, 7):
            with tc.policy(threads=threads):
                results.add((x @ weights.T).tobytes())
        assert len(results) == 1


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("name", ["q4_0", "mxfp4", "nvfp4", "int8:32", "int4:32:e4m3fnuz"])
def test_a_nan_block_spoils_only_its_own_sums(name, rows):
    values = np.ones((40, 70), np.float32)
    values[7, 69] = np.nan
    q, x = tc.quantize(values, name), tc.quantize(tc.ones((rows, 70)), "int8:32")
    assert (np.isnan((x @ q.T).numpy()) == (np.arange(40) == 7)).all()
    assert (np.isnan((q[10:] @ q[7 : 7 + rows].T).numpy()) == (np.arange(rows) == 0)).all()


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("scheme", ["int8:32", "int8:256", "mxint8"])
@pytest.mark.parametrize(("size", "other"), [(1e-30, 3e37), (3e37, 1e-30), (1e-39, 1e25), (0, 1)])
def test_scales_at_either_end_of_float32(rows, scheme, size, other):
    """The terms are within range, though a dot product times one of the scales may not be."""
    rng = np.random.default_rng(0)
    x = tc.quantize(np.float32(size * rng.standard_normal((rows, 512))), scheme)
    q = tc.quantize(np.float32(other * rng.standard_normal((20, 512))), "int4:32")
    assert_within_bound(x @ q.T, plane_values(x, "float64"), plane_values(q, "float64").T)


@pytest.mark.parametrize(
    "scale", ["e4m3fn", "e5m2", "e4m3fnuz", "e3m2fn", "e8m0fnu", "f16", "bf16"]
)
def test_each_scale_is_decoded_exactly(scale):
    format = tc.dtype(scale)
    codes = np.arange(1 << format.bits)[:: 1 if format.bits <= 8 else 97]
    values = values_of(from_codes(codes, format))
    kept = abs(values) < 2.0**120
    scales = from_codes(codes[kept][:, None], format)
    q = tc.QuantizedTensor(tc.ones((len(scales), 32), "int4"), scales, f"int4:32:{scale}")
    for rows in (1, 4):
        found = filled("int8:32", np.ones((rows, 32), int)) @ q.T
        np.testing.assert_array_equal(found.numpy(), [32 * values[kept]] * rows)


FUSED = ["int8:32", "int8:256", "int8:row", "int8:16:f16:ceil", "mxint8", "int4:64:bf16"]


def spread_values(shape, dtype):
    """With ties, blocks of zeros, and magnitudes that vary widely."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal(shape) * np.exp(2 * rng.standard_normal((*shape[:-1], 1)))
    values[..., :16], values[..., 0] = np.arange(16) - 7.5, 127
    values[..., 32:64] = 0
    return tc.asarray(values).astype(dtype, overflow="saturate")


@pytest.mark.parametrize("scheme", FUSED)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8"])
def test_rows_are_quantized_inside_the_call_with_the_same_bits(scheme, dtype, monkeypatch):
    if tc.instruction_set() != "generic":
        monkeypatch.setattr(rounding, "quantize", None)
    for name, shape in [("q4_0", (1, 576)), ("q6_k", (2, 1101)), ("q4_k", (2, 35, 333))]:
        q, x = random_tensor(name, (50, shape[-1])), spread_values(shape, dtype)
        for rows in (x, x[..., ::-1]):
            rounded = tc.quantize(rows, scheme)
            found = tc.matmul(rows, q.T, dtype="float32", precision=scheme)
            assert found.tobytes() == (rounded @ q.T).tobytes()
            found = tc.matmul(q, rows.mT, dtype="float32", precision=scheme)
            assert found.tobytes() == (q @ rounded.mT).tobytes()


@pytest.mark.parametrize("scheme", FUSED)
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, 1e-30, 1e-42, 65504])
def test_a_block_at_the_end_of_a_range_is_quantized_as_usual(scheme, value):
    q = random_tensor("q4_0", (20, 512))
    x = spread_values((5, 512), "float16" if value == 65504 else "float32")
    x[3, 256:] = value
    try:
        expected = tc.quantize(x, scheme) @ q.T
    except OverflowError:
        with pytest.raises(OverflowError, match="too large"):
            tc.matmul(x, q.T, precision=scheme)
    else:
        found = tc.matmul(x, q.T, dtype="float32", precision=scheme)
        np.testing.assert_array_equal(found.numpy(), expected.numpy())


MEASURE_PEAK = """
import tensorcore as tc
def zeros(shape):
    scales = tc.zeros((shape[0], shape[1] // 32), "float16")
    return tc.QuantizedTensor(tc.zeros(shape, "int4"), scales, "q4_0")
tall, weights = zeros((8192, 8192)), zeros((96, 8192))
before = tc.memory_stats()["allocated_bytes"]
with tc.policy(threads=200):
    tall @ weights.T
print(tc.memory_stats()["peak_bytes"] - before)
"""


@pytest.mark.large
def test_rows_are_prepared_in_bounded_memory():
    """They would take 112 MiB at once."""
    assert int(subprocess.check_output([sys.executable, "-c", MEASURE_PEAK])) < 56 << 20
