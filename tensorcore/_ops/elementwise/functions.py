"""A row for each elementwise operation. Every name here without an underscore is public."""

from tensorcore._ops.elementwise.apply import Elementwise as _Op
from tensorcore._ops.elementwise.signatures import Binary as _Binary, Unary as _Unary

_REAL = "integer float"
_NUMERIC = "integer float complex"
_ANALYTIC = "float complex"

logical_and: _Binary = _Op("logical_and", "Whether both are true.", "bool")
logical_or: _Binary = _Op("logical_or", "Whether either is true.", "bool")
logical_xor: _Binary = _Op("logical_xor", "Whether exactly one is true.", "bool")
logical_not: _Unary = _Op("logical_not", "Whether x is false.", "bool")

bitwise_and: _Binary = _Op("bitwise_and", "x1 & x2.", "integer", bools=logical_and)
bitwise_or: _Binary = _Op("bitwise_or", "x1 | x2.", "integer", bools=logical_or)
bitwise_xor: _Binary = _Op("bitwise_xor", "x1 ^ x2.", "integer", bools=logical_xor)
bitwise_invert: _Unary = _Op("bitwise_invert", "~x.", "integer", bools=logical_not)
bitwise_left_shift: _Binary = _Op("bitwise_left_shift", "x1 << x2.", "integer")
bitwise_right_shift: _Binary = _Op("bitwise_right_shift", "x1 >> x2, keeping the sign.", "integer")

equal: _Binary = _Op("equal", "x1 == x2.", f"bool {_NUMERIC}")
not_equal: _Binary = _Op("not_equal", "x1 != x2.", f"bool {_NUMERIC}")
less: _Binary = _Op("less", "x1 < x2.", f"bool {_REAL}")
less_equal: _Binary = _Op("less_equal", "x1 <= x2.", f"bool {_REAL}")
greater: _Binary = _Op("greater", "x1 > x2.", f"bool {_REAL}")
greater_equal: _Binary = _Op("greater_equal", "x1 >= x2.", f"bool {_REAL}")
maximum: _Binary = _Op("maximum", "The larger; NaN if either is.", _REAL, bools=logical_or)
minimum: _Binary = _Op("minimum", "The smaller; NaN if either is.", _REAL, bools=logical_and)
isnan: _Unary = _Op("isnan", "Whether x is NaN.", _ANALYTIC)
isinf: _Unary = _Op("isinf", "Whether x is infinite.", _ANALYTIC)
isfinite: _Unary = _Op("isfinite", "Whether x is neither NaN nor infinite.", _ANALYTIC)
signbit: _Unary = _Op("signbit", "Whether x has its sign bit set.", "float")

positive: _Unary = _Op("positive", "+x.", _NUMERIC)
negative: _Unary = _Op("negative", "-x.", _NUMERIC)
abs: _Unary = _Op("abs", "The magnitude.", f"bool {_NUMERIC}")
sign: _Unary = _Op("sign", "-1, 0 or 1; NaN for NaN.", _NUMERIC)
square: _Unary = _Op("square", "x * x.", _NUMERIC)
reciprocal: _Unary = _Op("reciprocal", "1 / x.", _ANALYTIC)
sqrt: _Unary = _Op("sqrt", "The square root.", _ANALYTIC)
rsqrt: _Unary = _Op("rsqrt", "1 / sqrt(x).", "float")
add: _Binary = _Op("add", "x1 + x2.", _NUMERIC, bools=logical_or)
subtract: _Binary = _Op("subtract", "x1 - x2.", _NUMERIC)
multiply: _Binary = _Op("multiply", "x1 * x2.", _NUMERIC, bools=logical_and)
divide: _Binary = _Op("divide", "x1 / x2, in a float format.", _ANALYTIC)
floor_divide: _Binary = _Op(
    "floor_divide", "x1 // x2.", "float", _Op("integer_floor_divide", "", "integer")
)
remainder: _Binary = _Op("remainder", "x1 % x2.", "float", _Op("integer_remainder", "", "integer"))
_POWERS = {2: square, 0.5: _Op("half_power", "", "float")}
pow: _Binary = _Op(
    "pow", "x1 ** x2.", _ANALYTIC, _Op("integer_pow", "", "integer"), numbers=_POWERS
)
copysign: _Binary = _Op("copysign", "The magnitude of x1 with the sign of x2.", "float")
nextafter: _Binary = _Op("nextafter", "The format's next value after x1, toward x2.", "float")
hypot: _Binary = _Op("hypot", "sqrt(x1 ** 2 + x2 ** 2), with no overflow on the way.", "float")

floor: _Unary = _Op("floor", "The whole number at or below x.", "float", positive)
ceil: _Unary = _Op("ceil", "The whole number at or above x.", "float", positive)
trunc: _Unary = _Op("trunc", "x without its fraction.", "float", positive)
round: _Unary = _Op("round", "The nearest whole number; ties go to even.", _ANALYTIC, positive)

exp: _Unary = _Op("exp", "e ** x.", _ANALYTIC)
expm1: _Unary = _Op("expm1", "e ** x - 1, accurate near 0.", _ANALYTIC)
log: _Unary = _Op("log", "The natural logarithm.", _ANALYTIC)
log1p: _Unary = _Op("log1p", "log(1 + x), accurate near 0.", _ANALYTIC)
log2: _Unary = _Op("log2", "The logarithm to base 2.", _ANALYTIC)
log10: _Unary = _Op("log10", "The logarithm to base 10.", _ANALYTIC)
logaddexp: _Binary = _Op(
    "logaddexp", "log(exp(x1) + exp(x2)), with no overflow on the way.", "float"
)
sin: _Unary = _Op("sin", "The sine of x radians.", _ANALYTIC)
cos: _Unary = _Op("cos", "The cosine of x radians.", _ANALYTIC)
tan: _Unary = _Op("tan", "The tangent of x radians.", _ANALYTIC)
asin: _Unary = _Op("asin", "The inverse sine, in radians.", _ANALYTIC)
acos: _Unary = _Op("acos", "The inverse cosine, in radians.", _ANALYTIC)
atan: _Unary = _Op("atan", "The inverse tangent, in radians.", _ANALYTIC)
atan2: _Binary = _Op("atan2", "The angle of the point (x2, x1), in radians.", "float")
sinh: _Unary = _Op("sinh", "The hyperbolic sine.", _ANALYTIC)
cosh: _Unary = _Op("cosh", "The hyperbolic cosine.", _ANALYTIC)
tanh: _Unary = _Op("tanh", "The hyperbolic tangent.", _ANALYTIC)
asinh: _Unary = _Op("asinh", "The inverse hyperbolic sine.", _ANALYTIC)
acosh: _Unary = _Op("acosh", "The inverse hyperbolic cosine.", _ANALYTIC)
atanh: _Unary = _Op("atanh", "The inverse hyperbolic tangent.", _ANALYTIC)
sigmoid: _Unary = _Op("sigmoid", "1 / (1 + exp(-x)).", "float")
silu: _Unary = _Op("silu", "x * sigmoid(x), also called swish.", "float")
erf: _Unary = _Op("erf", "The error function.", "float")
gelu: _Unary = _Op("gelu", "x times the normal distribution function: the exact form.", "float")
