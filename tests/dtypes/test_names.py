"""Formats by name, by key and by another library's dtype, and their limits."""

import copy
import ctypes
import pickle

import ml_dtypes
import numpy as np
import oracle
import pytest

import tensorcore as tc

TWINS = {
    d: np.dtype(getattr(ml_dtypes, d.name, None) or d.name)
    for d in oracle.BUILT_IN
    if hasattr(ml_dtypes, d.name) or hasattr(np, d.name)
}


def test_the_built_in_formats():
    names = {"bool", "float16", "float32", "float64", "complex64", "complex128"}
    names |= {f"{kind}{bits}" for kind in ("int", "uint") for bits in (*range(1, 9), 16, 32, 64)}
    names |= {name for name in ml_dtypes.__all__ if "float" in name or "complex" in name}
    assert {d.name for d in oracle.BUILT_IN} == names
    assert all(getattr(tc, name) is tc.dtype(name) for name in names)


@pytest.mark.parametrize("scalar", oracle.BUILT_IN, ids=str)
def test_dtypes_are_interned(scalar):
    for lanes in (1, 2, 32, 65535):
        d = scalar.with_lanes(lanes)
        assert (d.code, d.bits, d.lanes, d.scalar) == (scalar.code, scalar.bits, lanes, scalar)
        assert d.key == d.code | d.bits << 8 | lanes << 16
        assert str(d) == d.name == scalar.name + f"x{lanes}" * (lanes > 1)
        again = [tc.DType.from_key(d.key), tc.dtype(d.name), tc.dtype(d.name.upper()), tc.dtype(d)]
        again += [
            pickle.loads(pickle.dumps(d)),
            copy.deepcopy(d),
            eval(repr(d), {"tensorcore": tc}),
        ]
        assert all(other is d for other in again)
        assert d.with_lanes(1) is scalar


def test_a_dtype_is_immutable_and_has_no_constructor():
    with pytest.raises(AttributeError):
        tc.int4.bits = 5
    with pytest.raises(TypeError, match=r"tc\.dtype"):
        tc.DType("int4")


SPELLINGS = {
    "bfloat16": ["BF16", "bf16", " bfloat16 ", "torch.bfloat16", "jnp.bfloat16"],
    "float16": ["fp16", "half", "F16"],
    "float32": ["f32", "FP32", "single", np.float32, np.dtype(">f4")],
    "float64": ["double", float],
    "int32": ["i32", "I32", np.intc, ctypes.c_int32],
    "int64": [int, np.longlong],
    "bool": ["BOOL", bool, np.bool_],
    "uint3": ["u3"],
    "float8_e4m3fn": ["e4m3fn", "fp8_e4m3fn", "F8_E4M3", "fp8-e4m3fn"],
    "float8_e5m2": ["F8_E5M2", "e5m2"],
    "float8_e8m0fnu": ["e8m0", "F8_E8M0"],
    "float6_e3m2fn": ["e3m2", "F6_E3M2"],
    "float4_e2m1fn": ["e2m1", "fp4"],
    "float4_e2m1fnx2": ["float4_e2m1fn_x2", "torch.float4_e2m1fn_x2"],
    "float32x4": ["f32x4"],
    "complex64x2": ["c64x2"],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    assert {tc.dtype(spelling).name for spelling in SPELLINGS[name]} == {name}


def test_numpy_and_ml_dtypes_types():
    for dtype, twin in TWINS.items():
        assert tc.dtype(twin) is tc.dtype(twin.type) is dtype


@pytest.mark.parametrize("name", ["fp8", "FP8", "e4m3", "i4", "u8", "f8", "F4", "fp6", "i4x8"])
def test_ambiguous_names(name):
    with pytest.raises(ValueError, match=r"ambiguous: say \w+"):
        tc.dtype(name)


@pytest.mark.parametrize(
    ("spec", "error", "cause"),
    [
        ("bfloat61", ValueError, "nearest: bfloat16"),
        ("int9", ValueError, "nearest: .*int8"),
        ("", ValueError, "unknown dtype"),
        ("int4x0", ValueError, "1 to 65535 lanes"),
        ("int4x65536", ValueError, "1 to 65535 lanes"),
        ("int4x2x2", ValueError, "unknown dtype"),
        pytest.param("x1" * 100_000, ValueError, "^unknown dtype .{0,200}$", id="long"),
        (None, TypeError, "NoneType"),
        (4, TypeError, "int"),
        (np.dtype("U3"), TypeError, "U3"),
        (object, TypeError, "object"),
    ],
)
def test_what_names_no_dtype(spec, error, cause):
    with pytest.raises(error, match=cause):
        tc.dtype(spec)


@pytest.mark.parametrize("key", [0, -1, 4 << 8, 3 | 64 << 8 | 1 << 16, 4 << 8 | 1 << 32, 1 << 80])
def test_unknown_keys(key):
    with pytest.raises(ValueError, match="no dtype has the key"):
        tc.DType.from_key(key)


@pytest.mark.parametrize("dtype", oracle.FLOATS, ids=str)
def test_finfo_agrees_with_ml_dtypes(dtype):
    ours, theirs = tc.finfo(dtype), ml_dtypes.finfo(TWINS[dtype])
    for field in ("bits", "max", "min", "eps", "smallest_normal", "smallest_subnormal"):
        assert getattr(ours, field) == float(getattr(theirs, field)), field
    assert (ours.exponent_bits, ours.mantissa_bits) == (theirs.nexp, theirs.nmant)


def test_iinfo():
    assert tc.iinfo("int5") == (tc.int5, 5, -16, 15)
    assert tc.iinfo("int1") == (tc.int1, 1, -1, 0)
    assert tc.iinfo("uint64") == (tc.uint64, 64, 0, 2**64 - 1)


def test_limits_of_tensors_lanes_and_complex_formats():
    assert tc.finfo(tc.zeros(1, "float16x2")) == tc.finfo("complex32") == tc.finfo(np.float16)
    assert tc.iinfo(np.zeros(1, "i2")).dtype is tc.int16
    for function, name in [(tc.finfo, "int4"), (tc.iinfo, "float32"), (tc.iinfo, "bool")]:
        with pytest.raises(ValueError, match=name):
            function(name)


def test_a_dtype_equals_its_spellings():
    for spec in ("bfloat16", "BF16", tc.zeros(1, "bf16").numpy().dtype, tc.bfloat16):
        assert (tc.bfloat16 == spec, tc.bfloat16 != spec) == (True, False)
    for other in ("float16", "bf16x2", "bf16x0", "fp8", "", None, 4, list, tc.float16):
        assert (tc.bfloat16 == other, tc.bfloat16 != other) == (False, True)
    assert tc.dtype("int4x2") == "int4x2"
    assert tc.int4 in {"int4", "int8"}


@pytest.mark.parametrize(
    ("name", "advice"),
    [("MXFP4", "tc.quantize"), ("nvfp4", "tc.quantize"), ("tf32", "precision"), ("<f4", "NumPy")],
)
def test_a_name_of_something_else_is_explained(name, advice):
    with pytest.raises(ValueError, match=advice):
        tc.dtype(name)


def test_a_scheme_keeps_its_name():
    with pytest.raises(ValueError, match="built-in scheme"):
        tc.register_float("NVFP4", exponent_bits=2, mantissa_bits=1)
