"""Resolves the types of an elementwise operation, from no device, policy or array's values."""

from libc.math cimport isinf

from tensorcore._backend.plans.elementwise cimport Operation, Step, has_domain, new_step
from tensorcore._core.array cimport Array
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kBool, kComplex, kFloat, kInteger
from tensorcore._dtypes.promotion cimport compute_dtype, floating, promote, promote_python
from tensorcore._dtypes.registry cimport FLOAT64, INT8, INT32, UINT8


cdef class TypeRules:
    # `takes` lists the kinds of format that the operation serves: bool, integer, float, complex.
    # `integers` and `bools` are operations that replace it for those kinds. With neither, a
    # function of floats converts integers and bools, and a function of bools converts anything.
    # `numbers` has functions of one float that replace it where the second operand is that number.
    def __init__(self, str name, str takes, integers=None, bools=None, numbers=None):
        kinds = takes.split()
        self.operation = Operation(name)
        self.takes_floats, self.takes_complex = "float" in kinds, "complex" in kinds
        self.takes_bools = "bool" in kinds
        self.makes_bools = kinds == ["bool"]
        self.makes_floats = "integer" not in kinds and integers is None and self.takes_floats
        self.on_integers, self.on_bools, self.by_number = integers, bools, numbers


cdef inline DType format_of(object value):
    """None for a Python number."""
    if isinstance(value, Array):
        return (<Array>value).dtype
    return <DType>value if isinstance(value, DType) else None


cpdef Step resolve(TypeRules rules, list operands):
    """The step for operands that are each an array, a format or a Python number.

    Its operation may be a replacement, and may then read only the first operand, as `square` does
    for `x ** 2`. The caller casts the operands of a function of bools first.
    """
    cdef DType dtype = common_dtype(operands)
    cdef int kind = dtype.format.kind
    if kind < kFloat and rules.makes_floats:
        dtype = floating(dtype)
    elif kind == kBool and rules.on_bools is not None:
        return resolve(rules.on_bools, operands)
    elif kind == kInteger and rules.on_integers is not None:
        return resolve(rules.on_integers, operands)
    elif kind == kFloat and rules.by_number is not None and has_replacement(rules, operands, dtype):
        return resolve(rules.by_number[operands[1]], operands[:1])
    elif not (
        rules.takes_bools if kind == kBool
        else rules.takes_complex if kind == kComplex
        else rules.takes_floats or kind == kInteger
    ):
        raise TypeError(f"{rules.operation.name} is not defined for {dtype}")
    return new_step(rules.operation, dtype, compute_type(rules, operands, dtype))


cdef DType common_dtype(list operands):
    cdef DType own, dtype = None
    cdef bint has_number = False
    for value in operands:
        own = format_of(value)
        has_number |= own is None
        if own is not None and own is not dtype:
            dtype = own if dtype is None else promote(dtype, own)
    if has_number:
        for value in operands:
            if format_of(value) is None:
                dtype = promote_python(dtype, value)
    return dtype


cdef bint has_replacement(TypeRules rules, list operands, DType dtype) except -1:
    x, y = format_of(operands[0]), operands[1]
    if format_of(y) is not None or y not in rules.by_number:
        return False
    return dtype is (floating(x) if (<TypeRules>rules.by_number[y]).makes_floats else x)


cdef bint needs_float64(list operands) except -1:
    """Whether float32 would make a compared number 0 or infinite, or round it beside integers."""
    cdef bint has_floats = False, rounded = False
    cdef double wide
    cdef float narrow
    for value in operands:
        if format_of(value) is not None:
            has_floats |= format_of(value).format.kind == kFloat
            continue
        wide = value
        narrow = <float>wide
        if narrow != wide and (narrow == 0 or isinf(narrow)):
            return True
        rounded |= narrow != wide
    return rounded and not has_floats


cdef DType compute_type(TypeRules rules, list operands, DType dtype):
    cdef DType own
    cdef bint compares = rules.operation.is_predicate
    if dtype.format.kind == kComplex:
        return compute_dtype(dtype)
    if dtype.format.kind == kFloat:
        for value in operands:
            own = format_of(value)
            if own is not None and own.format.kind == kFloat and not own.format.fits_32:
                return FLOAT64
            if own is not None and own.format.kind == kInteger and own.bits >= 32 and compares:
                return FLOAT64
        return FLOAT64 if compares and needs_float64(operands) else compute_dtype(dtype)
    if compares:
        for value in operands:
            if format_of(value) is None and not in_range(value, dtype):
                return FLOAT64
    own = dtype.scalar
    if has_domain(rules.operation, own) and (own.format.kind != kBool or rules.makes_bools):
        return own
    own = INT8 if dtype.format.is_signed else UINT8
    return own if dtype.format.kind == kInteger and has_domain(rules.operation, own) else INT32
