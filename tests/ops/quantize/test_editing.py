"""`take`, `concat`, `copy` and assignment, which keep a tensor quantized."""

import numpy as np
import pytest
from block_oracle import normal
from oracle import assert_same, values_of
from plane_oracle import UNNAMED, plane_values, random_tensor

import tensorcore as tc
from tensorcore._ops.quantize.manipulation import as_matrix

s = np.s_
NAMES = ["q4_0", "q4_k", "iq4_xs", "nvfp4", "mxint8", "uint4:row:zero_point", "int8:tensor"]
SCHEMES = {**{name: tc.scheme(name) for name in NAMES}, **UNNAMED}
ROWS_APART = [
    name
    for name, scheme in SCHEMES.items()
    if not (scheme.block == "tensor" or scheme.block_rows > 1 or scheme.flat_scales)
]
every_scheme = pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
concat = tc.QuantizedTensor.concat


def check(q, expected, note=""):
    """The constructor checks the planes of a result, which skipped it."""
    assert_same(q.map_planes(lambda plane: plane).dequantize(), expected, None, note)


def erase(q):
    for plane in q.scheme.planes:
        if plane.follows_axes:
            q.planes()[plane.role][...] = 1


@pytest.mark.large(keep_one_in=5)
@every_scheme
@pytest.mark.parametrize("blocked", [0, 2])
def test_take(scheme, blocked):
    q = random_tensor(scheme, (270, 3, 9) if blocked == 0 else (3, 9, 270), blocked)
    values = plane_values(q)
    for axis in range(3):
        for indices in ([2, -1, 0, 2], [], *([1, [[1], [-2]]] * (axis != blocked))):
            taken = q.take(indices, axis)
            check(taken, values.take(np.intp(indices), axis), (axis, indices))
            erase(taken)
    check(q, values)


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize(
    "scheme",
    [
        tc.Scheme("int16", scale=tc.Scheme("int3", block=4, scale="float16")),
        tc.Scheme("int8", scale=tc.Scheme("uint4", block=4), flat_scales=True),
        tc.scheme("q6_k"),
    ],
    ids=["nested", "flat", "q6_k"],
)
def test_cutting_a_super_block_keeps_each_value_rounded_to_float32(scheme, dtype):
    q = random_tensor(scheme, (5, 320))
    values = plane_values(q, dtype)
    assert_same(q[1:, 32:].dequantize(dtype), values[1:, 32:])
    assert_same(q.take([3, 200], 1).dequantize(dtype), values[:, [3, 200]])
    assert_same(concat([q[:, :32], q], 1).dequantize(dtype), np.hstack([values[:, :32], values]))
    assert q[:, 32:].scheme.offset == (scheme != "q6_k")


@every_scheme
def test_a_copy_shares_nothing(scheme):
    q = random_tensor(scheme, (70, 9), 0)
    values, copy = plane_values(q), q.copy()
    erase(q)
    assert (copy.scheme, copy.nbytes) == (scheme, q.nbytes)
    check(copy, values)


@pytest.mark.large(keep_one_in=5)
@every_scheme
@pytest.mark.parametrize("blocked", [0, 1])
def test_concat(scheme, blocked):
    for axis, lengths in [
        *((1 - blocked, lengths) for lengths in ([60, 2], [1, 0, 7], [3])),
        *((blocked, lengths) for lengths in ([3840, 9], [32, 32, 5], [0, 7, 9], [6])),
    ]:
        shapes = [(length, 7) if axis == 0 else (7, length) for length in lengths]
        parts = [random_tensor(scheme, shape, blocked, seed) for seed, shape in enumerate(shapes)]
        if scheme.permuted and axis != blocked:
            shared = {"permutation": parts[0].permutation, "scheme": scheme, "axis": blocked}
            parts = [tc.QuantizedTensor(**{**q.planes(), **shared}) for q in parts]
        expected = np.concatenate([plane_values(q) for q in parts], axis)
        check(concat(parts, axis), expected, (axis, lengths))


@pytest.mark.parametrize("name", ROWS_APART)
def test_rows_keep_their_scheme_and_size(name):
    q = random_tensor(SCHEMES[name], (6, 512))
    for result in (q.take([5, 4, 3, 2, 1, 1]), concat([q[:1], q[1:]])):
        assert (result.scheme, result.nbytes) == (q.scheme, q.nbytes)


@every_scheme
def test_merging_axes(scheme):
    q = random_tensor(scheme, (4, 5, 48))
    values = plane_values(q)
    check(as_matrix(q, [0, 1], [2]), values.reshape(20, -1))
    check(as_matrix(q, [0], [1, 2]), values.reshape(4, -1))
    check(as_matrix(q, [2, 0], [1]), values.transpose(2, 0, 1).reshape(-1, 5))


def test_what_cannot_be_taken_or_joined():
    q, permuted = random_tensor("q4_k", (4, 256)), UNNAMED["permuted"]
    for call, error, message in [
        (lambda: q.take([4]), IndexError, "index 4 is outside axis 0"),
        (lambda: q.take([256], 1), IndexError, "index 256 is outside axis 1"),
        (lambda: q.take([1.0]), TypeError, "integers"),
        (lambda: q.take([[1]], 1), ValueError, "must be 1-D"),
        (lambda: concat([]), ValueError, "at least one"),
        (lambda: concat(q), TypeError, "a sequence"),
        (lambda: concat([q, q.dequantize()]), TypeError, "must be quantized"),
        (lambda: concat([q, q[0]]), ValueError, "shapes"),
        (lambda: concat([q[:, :4], q[:, :4].T]), ValueError, "blocks along axis 1 and axis 0"),
        (lambda: concat([q, random_tensor("q6_k", (1, 256))]), ValueError, "q4_k and q6_k"),
        (
            lambda: concat([random_tensor(permuted, (1, 9), seed=n) for n in (0, 1)]),
            ValueError,
            "permutations differ",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


ROW_KEYS = [1, s[1:], s[:, 2], s[::-2, 1:3], ..., s[0, ..., :], s[None, 1], s[1, 1, :], s[:0]]
ROW_KEYS += [[2, 0], [[1], [2]], s[:, [3, 0]], ([0, 1], [3, 2]), [True, False, True]]


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "nf4", "mxint8", "uint3:row:zero_point"])
def test_assigned_rows_are_quantized_as_quantize_does(name):
    q = tc.quantize(normal((3, 4, 300)), name)
    expected = values_of(q.dequantize())
    for seed, key in enumerate(ROW_KEYS):
        values = normal(expected[key].shape, seed + 1)
        q[key], expected[key] = values, values_of(tc.quantize(values, name).dequantize())
        check(q, expected, key)
    q.T[:, [1], 2], expected[2, 1] = 0, 0
    assert np.array_equal(values_of(q.dequantize()), expected)


@pytest.mark.parametrize("name", ROWS_APART)
def test_quantized_rows_are_assigned_bit_for_bit(name):
    q = random_tensor(SCHEMES[name], (5, 70))
    expected = plane_values(q)[[3, 0, 1, 2, 3]]
    q[1:] = q[:-1]
    q[[0]] = q.take([4])
    check(q, expected)


@pytest.mark.parametrize(
    ("name", "key"), [("q4_k", s[1:, 256:]), ("q4_0", s[:, 32:96]), ("tiles", s[4:, 16:32])]
)
def test_whole_blocks_can_be_assigned(name, key):
    q = random_tensor(SCHEMES[name], (10, 300))
    expected = plane_values(q)
    values = normal(expected[key].shape)
    q[key], expected[key] = values, plane_values(tc.quantize(values, q.scheme))
    check(q, expected)


@pytest.mark.parametrize("name", ["nvfp4", "permuted"])
def test_assignment_keeps_the_planes_that_rows_share(name):
    q = random_tensor(SCHEMES[name], (3, 64))
    expected, values = plane_values(q), normal(64)
    q[1] = values
    assert_same(q[::2].dequantize(), expected[::2])
    assert np.abs(values_of(q[1].dequantize()) - values).max() < 0.4


@pytest.mark.parametrize(
    ("name", "view", "key"),
    [
        *(("q4_k", (), key) for key in (s[:, :32], s[:, 3], s[:, [0]], s[:, ::-1])),
        *(("q4_k", view, ...) for view in (s[:, :32], s[:, 32:64])),
        *(("tiles", (), key) for key in (0, s[:3], [0, 1, 2, 3])),
        *(("tiles", view, ...) for view in (s[:3], s[1:], 0)),
        ("int8:tensor", (), 0),
        ("int8:tensor", s[1:], ...),
        ("uint4:row:zero_point", (), s[:, :9]),
        ("permuted", (), s[:, :16]),
        ("flat", 0, ...),
    ],
)
def test_an_assignment_never_cuts_through_blocks(name, view, key):
    q = random_tensor(SCHEMES[name], (8, 512))
    expected = plane_values(q)
    with pytest.raises(ValueError, match="whole blocks"):
        q[view][key] = 1
    check(q, expected)


def test_a_refused_assignment_writes_nothing():
    q = random_tensor("q4_1", (3, 64))
    expected = plane_values(q)
    for key, values, error in [
        (0, [0.0] * 63 + [1e30], OverflowError),
        (0, [0.0] * 63, ValueError),
        ([0, 3], 1, IndexError),
        (3, 1, IndexError),
        (0, 1j, TypeError),
    ]:
        with pytest.raises(error):
            q[key] = values
    check(q, expected)
    with pytest.raises(ValueError, match="read-only"):
        q.map_planes(lambda plane: tc.broadcast_to(plane[:1], plane.shape))[0] = 1
    with pytest.raises(TypeError, match="flat scales"):
        random_tensor(UNNAMED["flat"], (2, 64))[...] = 1


def test_narrow_zero_points_take_only_what_they_hold():
    q = tc.quantize(normal((2, 32)), "uint4:zero_point")
    q = tc.QuantizedTensor(q.codes, q.scales, q.scheme, zero_points=q.zero_points.astype("uint4"))
    q[0] = np.arange(32) % 16 - 3
    assert q[0].dequantize().tolist() == [*range(-3, 13)] * 2
    with pytest.raises(OverflowError, match="zero_points that uint4 does not hold"):
        q[0] = np.arange(32) + 100
