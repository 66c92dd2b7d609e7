"""Turns the arguments of an elementwise operation, Python numbers included, into arrays."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t

from tensorcore._backend.plans.elementwise cimport Step
from tensorcore._core.array cimport Array, Shape
from tensorcore._core.device cimport CPU
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kBool, kComplex, kFloat, kInteger
from tensorcore._dtypes.registry cimport BOOL, COMPLEX128, FLOAT64, INT64, UINT64
from tensorcore._ops.cast.convert cimport converted
from tensorcore._ops.devices cimport allocate
from tensorcore._ops.elementwise.resolve cimport in_range
from tensorcore._ops.exchange.importing cimport as_array, device_among, operand

from numpy import generic


cdef bint is_number(object value) except -1:
    """A Python number. NumPy's scalars have a format, and count as arrays."""
    if type(value) is float or type(value) is int:
        return True
    return isinstance(value, (int, float, complex)) and not isinstance(value, generic)


cdef int number_kind(object number) noexcept:
    if isinstance(number, int):
        return kBool if isinstance(number, bool) else kInteger
    return kFloat if isinstance(number, float) else kComplex


cdef list gather_operands(tuple arguments, object beside):
    """Arrays and Python numbers, with at least one array. `beside` may give the device."""
    cdef list operands = list(arguments)
    cdef bint has_array = False
    cdef int i
    for i in range(len(operands)):
        if not isinstance(operands[i], Array):
            if is_number(operands[i]):
                continue
            operands[i] = operand(operands[i], device_among((*arguments, beside)))
        has_array = True
    if not has_array:
        kinds = [number_kind(number) for number in operands]
        i = kinds.index(max(kinds))
        operands[i] = operand(operands[i], device_among((beside,)))
    return operands


cdef Array number_input(object number, Step step, Array out):
    """A Python number as a 64-bit scalar on the CPU, which either back end takes as an input."""
    cdef Shape scalar
    cdef DType wide = FLOAT64, dtype = step.dtype
    scalar.ndim = 0
    if step.compute_type.format.kind != kFloat:
        wide = INT64 if dtype.format.is_signed else UINT64
        if not in_range(number, dtype):
            as_array(type(out), number, dtype.scalar, out.storage.device)  # raises
    elif dtype.format.kind == kInteger and not in_range(number, dtype):
        number = INFINITY if number > 0 else -INFINITY
    cdef Array array = allocate(type(out), wide, &scalar, CPU)
    if wide is FLOAT64:
        (<double*>array.storage.data)[0] = number
    elif wide is INT64:
        (<int64_t*>array.storage.data)[0] = number
    else:
        (<uint64_t*>array.storage.data)[0] = number
    return array


cdef Array number_as(object number, DType dtype, Array out):
    """A Python number in a scalar format. The policy applies only to floats under 32 bits."""
    if dtype.format.kind < kFloat or dtype.real.bits < 32:
        return as_array(type(out), number, dtype, out.storage.device)
    cdef DType wide = FLOAT64 if dtype.format.kind == kFloat else COMPLEX128
    return converted(as_array(type(out), number, wide, out.storage.device), dtype)


cdef object as_bools(object value):
    if not isinstance(value, Array):
        return bool(value)
    cdef Array array = <Array>value
    if array.dtype.format.kind == kBool:
        return array
    return converted(array, BOOL.with_lanes(array.dtype.lanes))
