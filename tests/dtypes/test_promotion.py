import itertools

import array_api_strict as strict
import numpy as np
import oracle
import pytest

import tensorcore as tc

SMALL_FLOATS = [d for d in oracle.FLOATS if d.bits <= 16]
STANDARD = list(strict.__array_namespace_info__().dtypes())


def all_values(dtype):
    return oracle.decode(np.arange(1 << dtype.bits), dtype)


def keeps(values, dtype):
    return np.array_equal(oracle.round_to(values, dtype), values, equal_nan=True)


def test_floats_promote_to_the_first_standard_format_that_keeps_every_value():
    standard = [tc.bfloat16, tc.float16, tc.float32]
    homes = {d: [wide for wide in standard if keeps(all_values(d), wide)] for d in SMALL_FLOATS}
    for a, b in itertools.permutations(SMALL_FLOATS, 2):
        assert tc.result_type(a, b) is next(wide for wide in homes[a] if wide in homes[b])


def test_can_cast_between_floats_is_whether_every_value_survives():
    for a, b in itertools.product(SMALL_FLOATS, repeat=2):
        assert tc.can_cast(a, b) == keeps(all_values(a), b), (a, b)


def test_the_standard_formats_follow_the_standard():
    for a, b in itertools.product(STANDARD, repeat=2):
        theirs = getattr(strict, a), getattr(strict, b)
        assert tc.can_cast(a, b) == strict.can_cast(*theirs), (a, b)
        try:
            expected = strict.result_type(*theirs)
        except TypeError:
            continue
        assert getattr(strict, tc.result_type(a, b).name) == expected
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "numeric"]
    for name, kind in itertools.product(STANDARD, [*kinds, "complex floating"]):
        assert tc.isdtype(name, kind) == strict.isdtype(getattr(strict, name), kind)


@pytest.mark.parametrize(
    ("operands", "expected"),
    [
        (("int4", "int4"), "int4"),
        (("int2", "int4"), "int8"),
        (("uint2", "uint7"), "uint8"),
        (("int4", "uint8"), "int16"),
        (("bool", "int4"), "int4"),
        (("bool", "int1"), "int8"),
        (("int64", "bf16"), "bf16"),
        (("int2", "e4m3fn"), "f32"),
        (("int4", 1.5), "f32"),
        (("e4m3fn", 1.5, 2), "e4m3fn"),
        (("bf16", 1j), "complex64"),
        (("complex32", "f64"), "complex128"),
        (("int4x8", "f16"), "f16x8"),
        (("uint64", "int8", "f16"), "f16"),
        (("fp4", "e5m2", "f16"), "f16"),
    ],
)
def test_promotion_ignores_order_and_policy(operands, expected):
    with tc.policy(float_dtype="f64", int_dtype="int8"):
        for order in itertools.permutations(operands):
            assert tc.result_type(*order) is tc.dtype(expected)


def test_a_registered_format_promotes_by_its_record():
    near = tc.register_float("pr_e4m9", exponent_bits=4, mantissa_bits=9)
    far = tc.register_float("pr_far", exponent_bits=3, mantissa_bits=2, bias=300)
    assert tc.result_type(near, tc.float4_e2m1fn) is tc.float16
    assert tc.result_type(far, tc.float32) is tc.float64
    assert tc.isdtype(near, ("integral", "real floating")) and not tc.isdtype(near, far)
    with pytest.raises(ValueError, match="real floating"):
        tc.isdtype(near, "floating")
