"""Products with codebooks, offsets, quantized scales, tiles and permutations."""

import subprocess
import sys

import numpy as np
import pytest
from plane_oracle import UNNAMED, plane_values, random_tensor
from product_checks import assert_within_bound

import tensorcore as tc
from tensorcore._ops.matmul import permutations

NAMED = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k")
NAMED += ("iq4_nl", "iq4_xs", "nf4", "sign")
SCHEMES = {
    **{name: tc.scheme(name) for name in NAMED},
    **UNNAMED,
    "ternary": tc.Scheme("uint2", block=64, codebook=[-1, 0, 1]),
    "15 entries by row": tc.Scheme("uint4", block="row", codebook=np.linspace(-1, 1.1, 15)),
    "int7 rounded offsets": tc.Scheme("int7", block=16, offset=True),
    "int8 nested": tc.Scheme("int8", block=16, scale=tc.Scheme("uint5", block=1)),
    "large tiles": tc.scheme("e4m3fn:128x128"),
    "codebook tiles": tc.scheme("nf4:32x16"),
}


def cases(names, *emulated):
    """Only those that are named last run on the emulated GPU."""
    return pytest.mark.parametrize(
        "scheme",
        [
            pytest.param(SCHEMES[name], id=name, marks=[pytest.mark.large] * (name not in emulated))
            for name in names
        ],
    )


def with_values(scheme, shape, axis=-1, seed=0):
    q = random_tensor(scheme, shape, axis, seed)
    return q, plane_values(q, "float64")


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


@cases(SCHEMES)
@pytest.mark.parametrize("axis", [0, 1])
def test_weights_either_way_round(scheme, axis):
    for shape in [(3, 5), (50, 512), (37, 1101), (530, 72), (1, 300), (5, 8456)]:
        q, exact = with_values(scheme, shape, axis)
        for weights, values in [(q, exact), (q.T, exact.T)]:
            x = tc.asarray(normal(37, len(values)))
            groups = [x[:1], x[1:3], x[3:10], x[10:]]
            on_right = tc.concat([rows @ weights for rows in groups])
            on_left = tc.concat([(weights.T @ rows.T).T for rows in groups])
            assert_within_bound(tc.stack([on_right, on_left]), np.stack([x.numpy()] * 2), values)


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "nf4", "int4:row"])
def test_each_count_of_rows_meets_four_bit_weights(name):
    q, values = with_values(name, (27, 1101), 1)
    for rows in range(1, 26):
        x = normal(rows, 1101)
        assert_within_bound(tc.asarray(x) @ q.T, x, values.T, f"{rows} rows")


@cases([name for name, scheme in SCHEMES.items() if not scheme.tensor_scale], "q4_k", "nf4")
def test_each_weight_is_its_dequantized_value(scheme):
    """Each sum has one term, so an offset that was summed apart from its code would show."""
    q, values = with_values(scheme, (40, 600))
    for first, rows in [(0, 1), (299, 1), (599, 1), (254, 4), (500, 30)]:
        found = tc.eye(rows, 600, k=first) @ q.T
        np.testing.assert_array_equal(found.numpy(), np.float32(values.T[first : first + rows]))
    np.testing.assert_array_equal((tc.eye(1, 40, k=33) @ q).numpy(), np.float32(values[33:34]))
    wide = tc.eye(3, 600, k=255, dtype="float64") @ q.T
    np.testing.assert_allclose(wide.numpy(), values.T[255:258], rtol=1e-15)


@cases(SCHEMES, "odd nested", "tiles with offsets", "permuted")
def test_quantized_on_both_sides_and_in_batches(scheme):
    b, right = with_values("iq4_xs", (20, 70))
    for axis in range(3):
        a, left = with_values(scheme, (35, 7, 70), axis)
        assert_within_bound(a @ b.T, left, right.T)
        assert_within_bound(b @ a.mT, right, left.mT)
        assert_within_bound(a @ a.mT, left, left.mT)
        other, values = with_values(scheme, (35, 70, 3), (axis + 1) % 3, seed=1)
        assert_within_bound(a @ other, left, values)
        x = np.float64(normal(70))
        assert_within_bound(a @ x, left, x, roundoff=2.0**-52)
        for summed in range(3):
            expected = np.vecdot(left, left, axis=summed)
            np.testing.assert_allclose(tc.vecdot(a, a, axis=summed).numpy(), expected, rtol=1e-5)


@cases(["q4_k", "q5_0", "q6_k", "nf4", "sign", "tiles", "permuted nested", "flat"], "tiles")
def test_views_and_tensordot(scheme):
    q, values = with_values(scheme, (60, 999))
    x = normal(1, 500)
    assert_within_bound(x @ q[3::2, 256:756].T, x, values[3::2, 256:756].T)
    q, values = with_values(scheme, (4, 5, 256))
    x = np.float64(normal(4, 5, 256))
    for axes in [([2], [2]), ([1, 2], [1, 2]), ([2, 0], [2, 0]), ([1], [1])]:
        expected = np.tensordot(x, values, axes)
        found = tc.tensordot(x, q, axes=axes).numpy()
        np.testing.assert_allclose(found, expected, atol=1e-12 * abs(expected).max())


@cases(["q4_k", "q6_k", "nf4", "large tiles", "permuted"])
def test_the_same_bits_at_any_thread_count(scheme):
    q = random_tensor(scheme, (700, 1280))
    for weights in (q, q.T):
        for rows in (1, 5, 40):
            results = set()
            for threads in (1, 2, 7):
                with tc.policy(threads=threads):
                    results.add((tc.asarray(normal(rows, len(weights))) @ weights).tobytes())
            assert len(results) == 1


@pytest.mark.parametrize("element", ["uint2", "uint4"])
@pytest.mark.parametrize("rows", [1, 3, 30])
def test_a_code_past_the_codebook_spoils_only_its_own_sums(element, rows):
    scheme = tc.Scheme(element, block=32, codebook=[1, 2, 3])
    for k in (131, 132):
        codes = np.zeros((20, k), np.uint8)
        codes[7, 0] = 3
        q = tc.QuantizedTensor(tc.asarray(codes).astype(element), tc.ones((20, 5)), scheme)
        assert (np.isnan((tc.ones((rows, k)) @ q.T).numpy()) == (np.arange(20) == 7)).all()
        assert (np.isnan((tc.ones((rows, 20)) @ q).numpy()) == (np.arange(k) == 0)).all()


@pytest.mark.parametrize(("entry", "scale"), [(2.0**126, 2.0**-126), (2.0**-140, 2.0**127)])
def test_a_codebook_at_either_end_of_float32_is_scaled_before_it_is_summed(entry, scale):
    scheme = tc.Scheme("uint4", block=64, codebook=[entry, 0])
    q = tc.QuantizedTensor(tc.zeros((64, 256), "uint4"), tc.full((64, 4), scale), scheme)
    x = 4 + 2.0**-12
    assert (tc.full(256, x) @ q.T).tolist() == [256 * x * entry * scale] * 64
    assert (tc.full(64, x) @ q).tolist() == [64 * x * entry * scale] * 256


@pytest.mark.parametrize("axis", range(3))
def test_a_permuted_product_in_chunks(axis, monkeypatch):
    monkeypatch.setattr(permutations, "CHUNK_VALUES", 900)
    q, values = with_values(SCHEMES["permuted"], (3, 40, 33), axis)
    other, exact = with_values(SCHEMES["permuted"], (20, 40), 0)
    for x, left in [(normal(3, 20, 40),) * 2, (normal(40),) * 2, (other, exact)]:
        assert_within_bound(tc.matmul(x, q), left, values)


def test_a_permuted_product_takes_every_keyword():
    q, values = with_values(SCHEMES["permuted"], (24, 24))
    for weights, exact in [(q, values), (q.T, values.T)]:
        x = tc.asarray(normal(24, 24))
        assert tc.matmul(x, weights, out=x) is x
        assert_within_bound(x, normal(24, 24), exact)
        narrow = x.astype("bfloat16")
        assert (narrow @ weights).dtype is tc.bfloat16
        rounded = tc.matmul(x, weights, precision="bfloat16")
        expected = [tc.asarray(y).astype("bfloat16").astype("float64") for y in (x, exact)]
        assert_within_bound(rounded, *(y.numpy() for y in expected))
    z = normal(24) + 1j * normal(1, 24)[0]
    np.testing.assert_allclose(tc.vecdot(z, q).numpy(), np.vecdot(z, values), rtol=1e-4)


def test_a_permuted_product_overflows_at_its_own_index():
    scheme = tc.Scheme("int8", block=1, permuted=True)
    scales, order = tc.asarray([[1.0, 1.0, 1e6]]), tc.asarray([2, 0, 1], dtype="int32")
    q = tc.QuantizedTensor(tc.ones((1, 3), "int8"), scales, scheme, permutation=order)
    out = tc.zeros(3, "float16")
    with tc.policy(overflow="raise"), pytest.raises(OverflowError, match="at index 1 "):
        tc.matmul(tc.ones(1, "float16"), q, out=out)
    assert out.tolist() == [0, 0, 0]


@pytest.mark.cpu_only
def test_a_permutation_that_was_overwritten_is_refused():
    q = random_tensor(SCHEMES["permuted"], (32, 32))
    q.permutation[3] = 1 << 30
    x = tc.ones((1, 32))
    for call in (lambda: x @ q, lambda: x @ q.T, lambda: tc.knn(x, q, 1)):
        with pytest.raises(IndexError, match="1073741824"):
            call()


MEASURE_PEAK = """
import tensorcore as tc
def zeros(name, shape):
    scheme = tc.scheme(name)
    planes = {p.role: tc.zeros(p.shape(shape, 1), p.dtype) for p in scheme.planes}
    if scheme.permuted:
        planes["permutation"] = tc.arange(shape[1], dtype="int32")
    return tc.QuantizedTensor(**planes, scheme=scheme)
weights = [zeros(name, (4096, 8192)) for name in ("q4_k", "nf4:permuted", "int3:128x128")]
x, tall = tc.ones((30, 8192)), tc.broadcast_to(tc.ones(8192), (4096, 8192))
before = tc.memory_stats()["allocated_bytes"]
for q in weights:
    x[:1] @ q.T, x[:1, :4096] @ q, tall @ q[:1].T, tc.knn(x[:1], q, 1)
x @ weights[0].T
print(tc.memory_stats()["peak_bytes"] - before)
"""


@pytest.mark.cpu_only
def test_no_wide_copy_is_made():
    """The weights, or the tall operand, would take 128 MiB as float32."""
    assert int(subprocess.check_output([sys.executable, "-c", MEASURE_PEAK])) < 64 << 20
