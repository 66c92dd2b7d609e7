"""The built-in formats, one line each. The number is DLPack's type code.

A format that has none takes one from 127 down, which no other format of its width has.
"""

from typing import NamedTuple


class FloatDefinition(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: str
    signed: bool = True
    has_zero: bool = True


INT_CODE, UINT_CODE, BOOL_CODE = 0, 1, 6
INTEGER_WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 64)

FLOATS = {
    "float4_e2m1fn": (17, FloatDefinition(2, 1, 1, "finite")),
    "float6_e2m3fn": (15, FloatDefinition(2, 3, 1, "finite")),
    "float6_e3m2fn": (16, FloatDefinition(3, 2, 3, "finite")),
    "float8_e3m4": (7, FloatDefinition(3, 4, 3, "ieee")),
    "float8_e4m3": (8, FloatDefinition(4, 3, 7, "ieee")),
    "float8_e4m3b11fnuz": (9, FloatDefinition(4, 3, 11, "fnuz")),
    "float8_e4m3fn": (10, FloatDefinition(4, 3, 7, "fn")),
    "float8_e4m3fnuz": (11, FloatDefinition(4, 3, 8, "fnuz")),
    "float8_e5m2": (12, FloatDefinition(5, 2, 15, "ieee")),
    "float8_e5m2fnuz": (13, FloatDefinition(5, 2, 16, "fnuz")),
    "float8_e5m3fnu": (127, FloatDefinition(5, 3, 15, "fn", signed=False)),
    "float8_e8m0fnu": (14, FloatDefinition(8, 0, 127, "fn", signed=False, has_zero=False)),
    "bfloat16": (4, FloatDefinition(8, 7, 127, "ieee")),
    "float16": (2, FloatDefinition(5, 10, 15, "ieee")),
    "float32": (2, FloatDefinition(8, 23, 127, "ieee")),
    "float64": (2, FloatDefinition(11, 52, 1023, "ieee")),
}

COMPLEX = {
    "bcomplex32": (18, "bfloat16"),
    "complex32": (5, "float16"),
    "complex64": (5, "float32"),
    "complex128": (5, "float64"),
}
