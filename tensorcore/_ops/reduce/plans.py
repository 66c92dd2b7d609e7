"""Which reducers serve each operation on each format, and the format of the result."""

import math
from functools import cache, lru_cache

from tensorcore._backend.plans.reduce import ReductionPlan as Plan, Stage
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, holds, iinfo, is_bool, is_complex, is_float, is_integer
from tensorcore._dtypes.registry import dtype as as_dtype

BOOL, INT32, INT64, UINT64 = map(as_dtype, ("bool", "int32", "int64", "uint64"))
FLOAT32, FLOAT64 = as_dtype("float32"), as_dtype("float64")

_ALL_BITS = (1 << 64) - 1
_SIGN = 1 << 63
_MAGNITUDE = _SIGN - 1


def part_of(format: DType) -> DType:
    """The real scalar that a format is made of."""
    return finfo(format).dtype if is_complex(format) else format.scalar


def float_result(format: DType) -> DType:
    """The format of a mean, and of a sum of floats."""
    if not is_float(part_of(format)):
        return FLOAT64.with_lanes(format.lanes)
    return format if format.bits >= 16 else _float_compute(format, FLOAT32).with_lanes(format.lanes)


def total_result(name: str, format: DType, asked: DType | None) -> DType:
    """The format of a sum or a product."""
    if asked is None:
        if is_float(part_of(format)):
            return float_result(format)
        unsigned = is_integer(format) and iinfo(format).min == 0
        return (UINT64 if unsigned else INT64).with_lanes(format.lanes)
    return _checked_result(name, format, asked)


def fractional_result(name: str, format: DType, asked: DType | None) -> DType:
    """The format of a mean, or of anything else that is a float whatever its values are."""
    if asked is None:
        return float_result(format)
    if not is_float(part_of(asked)) or (is_complex(asked) and not is_complex(format)):
        kind = "complex" if is_complex(format) else "real float"
        raise TypeError(f"{name} gives a {kind} format here, not {asked}")
    return _checked_result(name, format, asked)


def _checked_result(name: str, format: DType, asked: DType) -> DType:
    if asked.lanes not in (1, format.lanes):
        raise TypeError(f"{name} works lane by lane, so {format} cannot give {asked}")
    if is_complex(format) and not is_complex(asked):
        raise TypeError(f"{name} of {format} as {asked} would drop the imaginary part")
    return asked.with_lanes(format.lanes)


def require_real(name: str, format: DType) -> None:
    if is_complex(format):
        raise TypeError(f"{name} takes real values, not {format}")


def _float_compute(format: DType, result: DType) -> DType:
    """Float32 where it holds every value, and has the precision that the result needs."""
    part = part_of(format)
    fits = is_bool(part) or holds(FLOAT32, part)
    return FLOAT32 if fits and part_of(result).bits <= 32 else FLOAT64


def _exact_compute(format: DType) -> DType:
    part = part_of(format)
    if is_float(part):
        return _float_compute(part, FLOAT32)
    return INT32 if part.bits <= 16 or part is INT32 else UINT64 if part is UINT64 else INT64


def _sum_stage(compute: DType, average: bool = False) -> Stage:
    return Stage("sum" if compute is FLOAT32 else "compensated_sum", average=average)


@cache
def total(name: str, format: DType, asked: DType | None = None) -> Plan:
    """sum, prod, cumulative_sum or cumulative_prod. Complex values can only be summed."""
    dtype = total_result(name, format, asked)
    scan, product = name.startswith("cumulative"), name.endswith("prod")
    if is_float(part_of(dtype)):
        compute = _float_compute(format, dtype)
        stage = Stage("product") if product else _sum_stage(compute)
        compute = FLOAT64 if scan else compute
        return Plan([stage], compute, FLOAT64, dtype, is_scan=scan)
    # Integers wrap, so casting the total is the same as casting each term.
    cast = dtype.scalar if is_float(format) or is_bool(dtype) else None
    narrow = (cast or format).bits <= 16 and not (scan or product)
    stage = Stage("integer_product" if product else "integer_sum")
    compute = INT32 if narrow else INT64
    return Plan([stage], compute, INT64, dtype, cast=cast, is_scan=scan)


@cache
def mean(format: DType, asked: DType | None = None) -> Plan:
    # A row block of 16-bit integers adds exactly in float32.
    dtype = fractional_result("mean", format, asked)
    compute = _float_compute(format, asked or FLOAT32)
    return Plan([_sum_stage(compute, average=True)], compute, FLOAT64, dtype)


@cache
def variance(name: str, format: DType, asked: DType | None = None) -> Plan:
    """var or std."""
    require_real(name, format)
    compute = _float_compute(format, FLOAT32)
    method = "squares" if compute is FLOAT32 else "scaled_squares"
    stages = [_sum_stage(compute, average=True), Stage(method, root=name == "std", average=True)]
    return Plan(stages, compute, FLOAT64, fractional_result(name, format, asked))


@cache
def extreme(name: str, format: DType) -> Plan:
    """min, max, argmin or argmax. The greatest value is the least in the reversed order."""
    require_real(name, format)
    compute, greatest = _exact_compute(format), name.endswith("max")
    method = "arg_least" if name.startswith("arg") else "least"
    if is_float(compute):
        stage, result = Stage(method, flip=_SIGN * greatest), FLOAT64
    else:
        flip = _ALL_BITS * greatest ^ _SIGN * (compute is UINT64)
        stage = Stage(f"integer_{method}", flip=flip)
        result = UINT64 if compute is UINT64 else INT64
    ranking = "value", format.scalar, greatest
    if name.startswith("arg"):
        result, format = INT64, INT64.with_lanes(format.lanes)
    return Plan([stage], compute, result, format, exact=True, needs_values=name, ranking=ranking)


@cache
def nonzero(name: str, format: DType) -> Plan:
    """count_nonzero, any or all, of real values."""
    compute = _exact_compute(format)
    stage = Stage("count", keep=_MAGNITUDE if is_float(compute) else _ALL_BITS, every=name == "all")
    dtype = INT64 if name == "count_nonzero" else BOOL
    ranking = ("truth", format.scalar, name == "any") if dtype is BOOL else None
    return Plan([stage], compute, INT64, dtype.with_lanes(format.lanes), ranking=ranking)


def norm_result(format: DType, asked: DType | None) -> DType:
    return fractional_result("vector_norm", part_of(format).with_lanes(format.lanes), asked)


@lru_cache(256)
def norm(format: DType, order: float, asked: DType | None) -> Plan:
    """Of real values; or of complex ones, if the order is 2."""
    dtype, compute = norm_result(format, asked), _float_compute(format, asked or FLOAT32)
    narrow = compute is FLOAT32
    dominant = Stage("least", keep=_MAGNITUDE, flip=_SIGN * (order > 0))
    if order == 0:
        return Plan([Stage("count", keep=_MAGNITUDE)], compute, INT64, dtype)
    if math.isinf(order):
        ranking = "magnitude", format.scalar, order > 0
        return Plan([dominant], compute, FLOAT64, dtype, ranking=ranking)
    if order == 1:
        stages = [Stage("magnitude_sum" if narrow else "compensated_sum", keep=_MAGNITUDE)]
    elif order == 2:
        stages = [Stage("squares" if narrow else "scaled_squares", root=True)]
    else:
        # Scaling takes a pass of its own, so leave it out where no power can leave the range.
        in_range = abs(order) <= (6 if narrow else 0.9)
        stages, compute = [dominant] * (not in_range) + [Stage("powers", power=order)], FLOAT64
    return Plan(stages, compute, FLOAT64, dtype)


@cache
def softmax(format: DType, asked: DType | None) -> Plan:
    require_real("softmax", format)
    dtype = fractional_result("softmax", format, asked)
    compute = _float_compute(format, dtype)
    stages = [Stage("least", flip=_SIGN), Stage("exponentials")]
    return Plan(stages, compute, compute, dtype, per_value=True)
