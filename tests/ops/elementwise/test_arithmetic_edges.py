"""Python numbers at the edge of their range, mixed operands, and the layout of results."""

import math

import numpy
import pytest

import tensorcore as tc

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float16", "float8_e5m2"])
@pytest.mark.parametrize("threshold", [1e300, -1e300, 1e-50, -1e-300, 10**60])
def test_a_threshold_beyond_float32_is_true_to_its_value(name, threshold):
    values = [-INF, -1, 0, 1, INF]
    t = tc.asarray(values, dtype=name)
    assert (t < threshold).tolist() == [value < threshold for value in values]
    assert (threshold < t).tolist() == [value > threshold for value in values]
    assert not tc.any(t == threshold)


@pytest.mark.parametrize("name", ["bool", "uint1", "int4", "int16", "int64"])
def test_integers_compare_with_an_unrounded_float(name):
    t = tc.asarray([0, 1], dtype=name)
    assert (t < 1.00000001).tolist() == [True, True]
    assert (t >= 1e-50).tolist() == [False, True]


def test_two_python_numbers_promote_in_either_order():
    with tc.policy(float_dtype="float64"):
        assert tc.add(1, 0.1).item() == tc.add(0.1, 1).item() == 1.1
        assert tc.where([False], 1, 0.1).item() == 0.1
    assert tc.add(2**70, 1.0).item() == 2.0**70


@pytest.mark.parametrize("rounding", ["down", "toward_zero", "stochastic"])
def test_the_policy_does_not_round_a_number_for_wide_formats(rounding):
    nearest = float(numpy.float32(0.1))
    real, pair = tc.zeros(1), tc.zeros(1, dtype="complex64")
    with tc.policy(rounding=rounding):
        for _ in range(30):
            assert tc.where(False, real, 0.1).item() == nearest
            assert tc.where(False, pair, 0.1).item() == (pair + 0.1).item() == nearest


def test_clip_keeps_the_format_of_x():
    floats = tc.clip(tc.asarray([1, 2, INF], dtype="bfloat16"), tc.full(3, 1.5))
    assert floats.dtype is tc.bfloat16 and floats.tolist() == [1.5, 2, INF]
    small = tc.asarray([-8, 0, 5], dtype="int4")
    integers = tc.clip(small, tc.asarray([-100, 2, 100]))
    assert integers.dtype is tc.int4 and integers.tolist() == [-8, 2, 7]
    assert tc.clip(tc.asarray([3], dtype="uint64"), tc.asarray([-1]), tc.asarray([2])).item() == 2
    assert tc.clip(tc.asarray([3], dtype="float8_e4m3fn"), max=tc.asarray([1e9])).item() == 3
    assert tc.clip(small, 0.5).tolist() == [0.5, 0.5, 5]
    for refused in ([True], [1j]):
        with pytest.raises(TypeError, match="clip is not defined"):
            tc.clip(refused)


def test_a_format_with_no_zero():
    t = tc.asarray([NAN, 4], dtype="float8_e8m0fnu")
    assert tc.nan_to_num(t).tolist() == [2.0**-127, 4]
    assert tc.imag(t).tolist() == [0, 0]


def test_nan_to_num_keeps_the_format_beside_a_numpy_scalar():
    t = tc.nan_to_num(tc.asarray([NAN], dtype="float8_e4m3fn"), nan=numpy.float64(2))
    assert t.dtype is tc.float8_e4m3fn and t.tolist() == [2]


def test_divmod_and_membership():
    t = tc.asarray([[7, -7], [2, 1]], dtype="int4")
    assert [part.tolist() for part in divmod(t, 2)] == [[[3, -4], [1, 0]], [[1, 1], [0, 1]]]
    assert [part.tolist() for part in divmod(5, t[1])] == [[2, 5], [1, 0]]
    assert 2 in t and 3 not in t and 100 not in t and "2" not in t
    assert 2 in t.view("int4x2")


def test_numpy_vecdot_does_not_wrap():
    sevens = tc.full(4, 7, dtype="int4")
    assert numpy.vecdot(sevens, sevens).item() == 196


@pytest.mark.parametrize("order", [(2, 1, 0), (0, 2, 1), (1, 2, 0)])
@pytest.mark.cpu_only
def test_a_result_is_transposed_like_its_inputs(order):
    values = numpy.arange(60, dtype="float32").reshape(3, 4, 5).transpose(order)[::-1]
    t = tc.asarray(values)
    for result, wanted in [
        (t + t, values + values),
        (t * t[:1, :1], values * values[:1, :1]),
        (tc.where(t > 9, t, 0), numpy.where(values > 9, values, 0)),
    ]:
        assert result.tolist() == wanted.tolist()
        assert result.numpy().strides == (values + values).strides
    assert (t + t.copy()).numpy().flags.c_contiguous
    assert (t + 1j).tolist() == (values + 1j).tolist()


def test_a_packed_result_stays_in_row_major_order():
    t = tc.asarray([[1, 2], [3, 4]], dtype="int4").T
    assert (t + 1).view("uint8").tolist() == [[0x42], [0x53]]


def test_an_integer_result_wraps_before_it_reaches_out():
    seven = tc.asarray([7], dtype="int4")
    assert tc.add(seven, seven, out=tc.zeros(1, dtype="int32")).item() == -2
    assert tc.add(seven, seven, out=tc.zeros(1, dtype="uint4")).item() == 14
    assert tc.add(seven, tc.asarray([300]), out=seven).item() == 3


def test_the_policy_narrows_complex32():
    with tc.policy(overflow="saturate"):
        assert (tc.asarray([60000 + 1j], dtype="complex32") * 2).item() == 65504 + 2j


@pytest.mark.parametrize("name", ["float64", "float32", "bfloat16", "float4_e2m1fn"])
def test_the_sign_of_negative_zero_is_zero(name):
    assert not tc.signbit(tc.sign(tc.asarray(-0.0, dtype=name)))


def test_complex_expm1_of_negative_zero():
    assert repr(tc.expm1(tc.asarray(complex(-0.0, 0.0))).item()) == "0j"


def test_complex_tanh_at_infinity_has_the_standards_zero():
    inf = float("inf")
    found = tc.tanh(tc.asarray([complex(inf, 2), complex(inf, -2), complex(-inf, 2)])).tolist()
    assert list(map(repr, found)) == ["(1+0j)", "(1-0j)", "(-1+0j)"]
    assert repr(tc.tanh(tc.asarray(complex(inf, 2))).item()) == "(1+0j)"
