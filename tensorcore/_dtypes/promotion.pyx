"""Which format a result has, and which it is computed in. All of it follows from the records."""

from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format, kBool, kComplex, kFloat, kInteger
from tensorcore._dtypes.registry cimport (
    BFLOAT16, BOOL, COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, INT64, dtype as as_dtype,
)

from tensorcore._dtypes.limits import holds

cdef tuple STANDARD_FLOATS = (BFLOAT16, FLOAT16, FLOAT32, FLOAT64)
cdef tuple STANDARD_INTEGERS = tuple(
    [as_dtype(f"{kind}{bits}") for bits in (8, 16, 32, 64) for kind in ("uint", "int")]
)
cdef dict promoted = {}


cpdef DType promote(DType a, DType b):
    """The format of an operation on two tensors."""
    if a is b:
        return a
    cdef DType found = promoted.get((a, b))
    if found is None:
        if a.lanes != b.lanes and a.lanes != 1 and b.lanes != 1:
            raise TypeError(f"{a} and {b} differ in their lanes")
        found = promote_scalars(a.scalar, b.scalar).with_lanes(max(a.lanes, b.lanes))
        promoted[a, b] = found
    return found


cdef bint has_range(DType wide, DType narrow) noexcept:
    return (
        wide.format.lowest <= narrow.format.lowest and wide.format.highest >= narrow.format.highest
    )


cdef DType promote_scalars(DType a, DType b):
    if a is b:
        return a
    if a.format.kind > b.format.kind:
        a, b = b, a
    if b.format.kind == kComplex:
        return complex_of(promote_scalars(a.real, b.real))
    if b.format.kind == kInteger:
        if a is BOOL and has_range(b, a):
            return b
        for candidate in STANDARD_INTEGERS:
            if has_range(candidate, a) and has_range(candidate, b):
                return candidate
        raise TypeError(f"no integer format holds both {a} and {b}; cast one of them")
    if a.format.kind == kFloat:
        return [wide for wide in STANDARD_FLOATS if holds(wide, a) and holds(wide, b)][0]
    return b if b.bits >= 16 else FLOAT32


cdef DType complex_of(DType part):
    return COMPLEX64 if holds(FLOAT32, part) else COMPLEX128


cpdef DType promote_python(DType dtype, object number):
    """The format of an operation on a tensor and a Python number: the tensor's, if of its kind."""
    cdef DType result = dtype.scalar
    if isinstance(number, complex):
        if result.format.kind != kComplex:
            result = complex_of(result) if result.format.kind == kFloat else COMPLEX64
    elif isinstance(number, float):
        if result.format.kind < kFloat:
            result = FLOAT32
    elif result is BOOL and not isinstance(number, bool):
        result = INT64
    return result if dtype.lanes == 1 else result.with_lanes(dtype.lanes)


cpdef DType floating(DType dtype):
    """The format of `/`, `exp` and the like on this one."""
    if dtype.format.kind >= kFloat:
        return dtype
    return (FLOAT64 if dtype.bits >= 32 else FLOAT32).with_lanes(dtype.lanes)


cpdef DType compute_dtype(DType dtype):
    """Float32 for a real float, if double rounding cannot change its + - * /; else float64.

    That takes twice the format's precision, among the subnormals too. Other kinds give
    complex64, complex128 or `floating`, with one lane.
    """
    cdef const Format* format = &dtype.format
    if format.kind == kComplex:
        return COMPLEX128 if dtype.bits == 128 else COMPLEX64
    if format.kind == kBool or format.kind == kInteger:
        return floating(dtype.scalar)
    cdef int precision = format.mantissa_bits + 1
    if dtype.scalar is FLOAT32 or (
        format.fits_32
        and format.has_zero
        and precision <= 11
        and format.bias + 3 * precision <= 151
    ):
        return FLOAT32
    return FLOAT64
