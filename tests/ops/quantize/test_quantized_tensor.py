"""Schemes, and what a quantized tensor does: wrapping, views, dequantizing and arithmetic."""

import dataclasses
import operator

import numpy as np
import pytest
from block_oracle import exact_values, normal
from oracle import FLOATS, assert_same, from_codes, round_to, values_of

import tensorcore as tc
from tensorcore._ops.quantize import manipulation, regrouping

INT4 = tc.Scheme("int4", block=8, scale="float16")


def test_schemes_are_values():
    spelled = tc.Scheme(element=tc.float4_e2m1fn, scale="float8_e8m0fnu")
    assert {spelled, tc.scheme("MXFP4"), tc.scheme(spelled)} == {spelled}
    assert (spelled.name, str(spelled), INT4.name) == ("mxfp4", "mxfp4", None)
    assert spelled.replace(scale_rule="ceil") != spelled
    assert INT4.replace(tensor_scale=True) != INT4.replace(tensor_scale=1.0)
    for scheme in (*tc.schemes(), INT4.replace(zero_point=True, block="row", scale_rule="search")):
        assert eval(repr(scheme), {"Scheme": tc.Scheme}) == scheme
    with pytest.raises(dataclasses.FrozenInstanceError):
        spelled.block = 16


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"element": "int32"}, ValueError, "up to 16 bits"),
        ({"element": "int4x2"}, ValueError, "one lane"),
        ({"element": "bool"}, ValueError, "not bool"),
        ({"element": "float8_e8m0fnu"}, ValueError, "no zero"),
        ({"element": "int1"}, ValueError, "zero_point=True"),
        ({"scale": "int8"}, ValueError, "real float"),
        ({"block": 0}, ValueError, "length must be"),
        ({"block": "column"}, ValueError, "column"),
        ({"block": 2.0}, TypeError, "2.0"),
        ({"zero_point": 8}, TypeError, "True or False"),
        ({"tensor_scale": 0.0}, ValueError, "positive and finite"),
        ({"tensor_scale": float("nan")}, ValueError, "positive and finite"),
        ({"scale_rule": "round"}, ValueError, "floor"),
        ({"blocks": 4}, TypeError, "blocks"),
    ],
)
def test_bad_schemes(change, error, message):
    with pytest.raises(error, match=message):
        INT4.replace(**change)


def test_an_ambiguous_name_lists_its_meanings():
    with pytest.raises(ValueError, match="say mxfp8_e4m3 or mxfp8_e5m2"):
        tc.quantize([1.0], "mxfp8")


@pytest.mark.parametrize("name", ["int4", tc.int4])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(ValueError, match=r"mxfp8_e4m3.*tc\.Scheme"):
        tc.quantize([1.0], name)


@pytest.mark.cpu_only
def test_wrapping_shares_memory():
    codes, scales = np.ones((2, 3), np.int8), np.ones(2, np.float32)
    points, factor = np.zeros(2, np.uint8), np.ones(1, np.float32)
    scheme = tc.Scheme("int8", block="row", zero_point=True, tensor_scale=True)
    q = tc.QuantizedTensor(codes, scales, scheme, zero_points=points, tensor_scale=factor)
    codes[0, 1], scales[0], points[1], factor[0] = 5, 2, 4, 10
    assert q.dequantize().tolist() == [[20, 100, 20], [-30, -30, -30]]
    assert (q.scales.shape, q.tensor_scale.shape, q.nbytes) == ((2, 1), (), 6 + 8 + 2 + 4)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"codes": np.zeros((2, 10), np.uint8)}, TypeError, r"view\('int4'\)"),
        ({"codes": tc.zeros((), dtype="int4")}, ValueError, "0-d"),
        ({"scales": np.ones((2, 3), np.float32)}, TypeError, "scales are float16"),
        ({"scales": np.ones((2, 2), np.float16)}, ValueError, r"\(2, 3\), not \(2, 2\)"),
        ({"axis": 0}, ValueError, r"\(1, 20\), not \(2, 3\)"),
        ({"axis": 2}, ValueError, "axis 2"),
        ({"zero_points": np.ones((2, 3))}, ValueError, "were given"),
        ({"scheme": INT4.replace(zero_point=True)}, ValueError, "are missing"),
        ({"scheme": INT4.replace(zero_point=True), "zero_points": [1]}, ValueError, "of shape"),
        ({"tensor_scale": 2.0}, ValueError, "was given"),
        ({"scheme": INT4.replace(tensor_scale=True)}, ValueError, "is missing"),
        ({"scheme": INT4.replace(tensor_scale=True), "tensor_scale": [1.0] * 2}, ValueError, "one"),
        ({"scheme": INT4.replace(tensor_scale=2), "tensor_scale": 3.0}, ValueError, "fixes"),
    ],
)
def test_bad_wrapping(change, error, message):
    good = {"codes": tc.zeros((2, 20), dtype="int4"), "scales": np.ones((2, 3), np.float16)}
    with pytest.raises(error, match=message):
        tc.QuantizedTensor(**{**good, "scheme": INT4, **change})


def random_codes(shape, dtype, seed):
    bits = tc.dtype(dtype).bits
    return from_codes(np.random.default_rng(seed).integers(0, 1 << bits, shape, np.uint64), dtype)


@pytest.mark.parametrize("target", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("scheme", "factor"),
    [
        *((tc.scheme(name), None) for name in ("mxfp4", "mxfp8_e5m2", "mxint8")),
        (tc.scheme("nvfp4"), np.float32(0.0123)),
        (tc.scheme("nvfp4"), np.float32(1e-39)),
        (INT4, None),
        (tc.Scheme("int8", block=5), None),
        (tc.Scheme("float8_e4m3fn", block=5), None),
        (tc.Scheme("uint4", block=5, scale="float16", zero_point=True), None),
        (tc.Scheme("int8", block=5, scale="bfloat16", tensor_scale=True), np.float32(1e-5)),
    ],
    ids=str,
)
def test_any_codes_dequantize_with_one_rounding(scheme, factor, target):
    blocks = (40, -(-203 // scheme.block))
    codes, scales = (
        random_codes((40, 203), scheme.element, 0),
        random_codes(blocks, scheme.scale, 1),
    )
    points = random_codes(blocks, "int16", 2) if scheme.zero_point else None
    q = tc.QuantizedTensor(codes, scales, scheme, zero_points=points, tensor_scale=factor)
    exact = exact_values(q)
    assert_same(
        q.dequantize(target), exact if target.bits == 64 else round_to(exact, target), exact
    )


@pytest.mark.parametrize("where", ["scale", "tensor scale"])
def test_a_product_just_past_a_tie_rounds_once(where):
    # 3 x this lies just above a bfloat16 tie, and float32 would round it onto the tie.
    third = np.float32((1 + 2**-8 + 2**-5) / 3)
    third = next(x for x in (third, np.nextafter(third, 1)) if 3 * float(x) > 1 + 2**-8 + 2**-5)
    assert third * np.float32(3) == 1 + 2**-8 + 2**-5
    codes = tc.asarray([3, -3], dtype="int4")
    if where == "scale":
        q = tc.QuantizedTensor(codes, np.float32([third]), tc.Scheme("int4"))
    else:
        scheme = INT4.replace(tensor_scale=True)
        q = tc.QuantizedTensor(codes, np.float16([1]), scheme, tensor_scale=third)
    assert q.dequantize("bfloat16").tolist() == [1 + 2**-7 + 2**-5, -1 - 2**-7 - 2**-5]


@pytest.mark.large
def test_a_result_larger_than_the_cache():
    q = tc.quantize(normal((8, 4099)), "mxfp4")
    many = [tc.broadcast_to(part, (400, *part.shape)) for part in (q.codes, q.scales)]
    for target in ("float32", "bfloat16"):
        result = tc.QuantizedTensor(*many, "mxfp4").dequantize(target)
        assert result.tobytes() == q.dequantize(target).tobytes() * 400


def test_blocks_across_the_codes_memory():
    codes, scales = random_codes((3, 100, 50), "int4", 0), np.abs(normal((3, 13, 50), 1, "f2"))
    q = tc.QuantizedTensor(codes, scales, INT4, axis=1)
    assert_same(q.dequantize(), exact_values(q))


@pytest.mark.parametrize("target", ["int8", "complex64", "float32x4"])
def test_dequantize_gives_only_floats(target):
    with pytest.raises(TypeError, match=target):
        tc.quantize([1.0], INT4).dequantize(target)


@pytest.mark.parametrize("block", [8, "row", "tensor"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_index_gives_the_same_values(block, axis):
    scheme = INT4.replace(block=block, zero_point=True, tensor_scale=True)
    q = tc.quantize(normal((9, 27, 19)), scheme, axis)
    values, s = values_of(q.dequantize()), np.s_
    entries = [0, -1, 8, s[:], s[8:], s[8:11], s[3:], s[::-1], s[7:1:-2], s[1::5], s[8:8], s[99:]]
    keys = [(*s[:, :][:before], entry) for before in range(3) for entry in entries]
    keys += [(), ..., s[None, ..., None, 1], s[1, 2, 3], s[2:, None, 16:, -2], s[..., 8:17]]
    for key in keys:
        part = q[key]
        assert_same(
            part if isinstance(part, tc.Tensor) else part.dequantize(), values[key], None, key
        )
    assert_same(q.T.dequantize(), values.T)
    assert_same(q.mT.dequantize(), values.swapaxes(1, 2))
    assert_same(q[[2, 0]], values[[2, 0]])
    with pytest.raises(IndexError):
        q[9]


def test_rows_whole_blocks_and_transposes_are_views():
    q = tc.quantize(normal((5, 21)), INT4)
    views = [q[1], q[1:4][0], q.T[:, 1], q[:, 8:][1], q[::-1][3], list(q)[1]]
    q.codes[1, -1], q.scales[1, -1] = -7, 3
    assert [view.dequantize()[-1].item() for view in views] == [-21] * len(views)
    assert (q.T.axis, q.T.shape, q.T.scales.shape, len(q)) == (0, (21, 5), (3, 5), 5)


@pytest.mark.cpu_only
def test_repr():
    assert repr(tc.quantize(normal((2, 64)), "mxfp4")) == (
        "QuantizedTensor(shape=(2, 64), scheme='mxfp4', axis=1, nbytes=68)"
    )


def test_it_converts_like_its_values():
    q = tc.quantize(normal((2, 64)), "nvfp4")
    assert_same(np.asarray(q), values_of(q.dequantize()))
    assert_same(tc.asarray(q), values_of(q.dequantize()))
    assert_same(np.asarray(q, np.float64), exact_values(q))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "eq"])
def test_arithmetic_gives_plain_floats(name):
    function, other = getattr(operator, name), np.abs(normal((2, 16), 1)) + 1
    q = tc.quantize(other * 3, INT4)
    values = q.dequantize().numpy()
    for operand, plain in ((2.0, 2.0), (other, other), (tc.asarray(other), other), (q, values)):
        for result, expected in (
            (function(q, operand), function(values, plain)),
            (function(operand, q), function(plain, values)),
        ):
            assert isinstance(result, tc.Tensor) and result.dtype is tc.dtype(expected.dtype)
            np.testing.assert_array_equal(result.numpy(), expected)
    assert_same(-q, -values)


def test_products_on_either_side():
    x, q = normal((3, 64), 1), tc.quantize(normal((5, 64)), "mxfp4")
    expected = x @ exact_values(q).T
    for result in (x @ q.T, tc.asarray(x) @ q.T, (q @ x.T).T):
        assert isinstance(result, tc.Tensor)
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)


def test_picking_rows_decodes_no_others():
    codes = tc.broadcast_to(tc.full(32, 3, dtype="int4"), (1 << 40, 32))
    scales = tc.broadcast_to(tc.full(1, 0.5), (1 << 40, 1))
    table = tc.QuantizedTensor(codes, scales, tc.Scheme("int4"))
    assert table[[[5], [-1]]].tolist() == [[[1.5] * 32]] * 2
    assert (table == "text") is False


def test_it_promotes_as_float32():
    q = tc.quantize([1.0, 2.0], "mxfp4")
    assert tc.result_type(q, tc.bfloat16) is (q + tc.ones(2, dtype="bfloat16")).dtype is tc.float32
    with pytest.raises(TypeError, match="QuantizedTensor"):
        q + "text"


@pytest.mark.parametrize("cast", [tc.astype, lambda q, name: tc.asarray(q, dtype=name)])
def test_a_cast_rounds_once_and_by_the_policy(cast):
    codes, scales = tc.asarray([257], dtype="int16"), tc.ones(1)
    q = tc.QuantizedTensor(codes, scales, tc.Scheme("int16", tensor_scale=1 + 2**-30))
    assert cast(q, "bfloat16").item() == 258  # through float32 it would be a tie, and give 256
    assert cast(q, "float64").item() == 257 * (1 + 2**-30)
    with tc.policy(rounding="down"):
        assert cast(q, "bfloat16").item() == 256
    with tc.policy(overflow="raise"), pytest.raises(OverflowError):
        cast(q, "float4_e2m1fn")


PLANE_SCHEMES = ["nvfp4", "mxint8", "uint4:row:zero_point", "int8:tensor", "int4:24"]


@pytest.mark.parametrize("scheme", PLANE_SCHEMES)
@pytest.mark.parametrize("axis", [0, 2])
def test_a_tensor_has_the_planes_that_its_scheme_lists(scheme, axis):
    q = tc.quantize(normal((50, 3, 40)), scheme, axis)
    listed = {p.role: (p.dtype, p.shape(q.shape, axis)) for p in q.scheme.planes}
    assert {role: (p.dtype, p.shape) for role, p in q.planes().items()} == listed
    copy = q.map_planes(lambda plane: tc.asarray(plane, copy=True))
    expected = q.dequantize().tolist()
    q.codes[...] = 0
    assert copy.dequantize().tolist() == expected != q.dequantize().tolist()
    with pytest.raises(TypeError, match="codes are"):
        q.map_planes(lambda plane: plane.astype("float64"))


@pytest.mark.parametrize("scheme", PLANE_SCHEMES)
def test_joining_gathering_and_merging_axes_keep_the_values(scheme):
    q = tc.quantize(normal((4, 3, 64)), scheme)
    values = values_of(q.dequantize())

    def check(result, expected):
        assert result.dequantize().tolist() == expected.tolist()

    assert manipulation.can_concat_rows(q, q[1:]) and not manipulation.can_concat_rows(q.T, q.T)
    check(q.concat([q, q[1:]]), np.concatenate([values, values[1:]]))
    check(regrouping.fold_tensor_scale(q), values)
    for axis in range(3):
        check(manipulation.take(q, tc.asarray([2, -1]), axis), values.take([2, -1], axis))
    check(manipulation.as_matrix(q, [0], [1, 2]), values.reshape(4, -1))
    check(manipulation.as_matrix(q, [2, 0], [1]), values.transpose(2, 0, 1).reshape(-1, 3))


@pytest.mark.parametrize("scheme", [s for s in tc.schemes() if s.name[:2] in ("mx", "nv")], ids=str)
def test_a_registered_float_cannot_take_the_name_of_a_scheme(scheme):
    with pytest.raises(ValueError, match="built-in scheme"):
        tc.register_float(scheme.name.upper(), exponent_bits=3, mantissa_bits=3)
