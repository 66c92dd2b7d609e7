"""Reads Python numbers, in any nesting of lists, into a 64-bit array."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport isnan
from libc.stdint cimport int64_t, uint64_t

from tensorcore._core.array cimport MAX_DIMS, Array, Shape, check_ndim, count, shape_tuple
from tensorcore._core.device cimport CPU, Device
from tensorcore._core.policy.layer cimport FLOAT_DTYPE, INT_DTYPE, OVERFLOW, ROUNDING
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.float_mode cimport enter_default_float_mode, restore_float_mode
from tensorcore._dtypes.format cimport (
    kBool, kDown, kInteger, kNearestAway, kRaise, kTowardZero, kUp,
)
from tensorcore._dtypes.registry cimport BOOL, COMPLEX64, COMPLEX128, FLOAT64, INT64, UINT64
from tensorcore._ops.devices cimport allocate

import numpy

from tensorcore._ops.cast.convert import overflow_error


cdef inline int look_for_signals(int64_t done) except -1:
    return PyErr_CheckSignals() if done & 0xFFFF == 0xFFFF else 0


cdef int kind_of(object leaf) except -1:
    if leaf is True or leaf is False:
        return BOOLS
    if isinstance(leaf, int):
        return INTEGERS
    # NumPy's float64 and complex128 inherit from Python's types, but bring a format of their own.
    if isinstance(leaf, (float, complex)) and not isinstance(leaf, numpy.generic):
        return FLOATS if isinstance(leaf, float) else COMPLEXES
    return ARRAYS


cdef int flatten(object source, const Shape* dims, int depth, list leaves) except -1:
    """Collects the leaves, and returns their kinds."""
    cdef int kinds = 0
    if not is_sequence(source):
        kinds = FLOATS if type(source) is float else kind_of(source)
        if depth == dims.ndim or kinds == ARRAYS:
            leaves.append(source)
            look_for_signals(len(leaves))
            return kinds
    elif depth < dims.ndim and len(source) == dims.sizes[depth]:
        for item in source:
            kinds |= flatten(item, dims, depth + 1, leaves)
        return kinds
    elif depth == dims.ndim and leaves and kind_of(leaves[0]) == ARRAYS:
        return ARRAYS
    raise ValueError(f"the nested sequence is ragged: its items differ in length at depth {depth}")


cdef int measure(object source, Shape* dims) except -1:
    dims.ndim = 0
    while is_sequence(source):
        if dims.ndim == MAX_DIMS:
            check_ndim(MAX_DIMS + 1)
        dims.sizes[dims.ndim] = len(source)
        dims.ndim += 1
        if len(source) == 0:
            break
        source = source[0]
    return 0


cdef DType default_dtype(int kinds, Device device):
    if kinds & COMPLEXES:
        return COMPLEX128 if setting(device, FLOAT_DTYPE) is FLOAT64 else COMPLEX64
    if kinds & FLOATS or kinds == 0:
        return setting(device, FLOAT_DTYPE)
    return setting(device, INT_DTYPE) if kinds & INTEGERS else BOOL


cdef inline bint read_fitting_int(object leaf, DType dtype, int64_t* value) except -1:
    """The usual case of `whole_number`, without Python's arithmetic."""
    cdef int overflowed
    if type(leaf) is not int:
        return False
    value[0] = PyLong_AsLongLongAndOverflow(leaf, &overflowed)
    if value[0] < 0:
        return not overflowed and value[0] >= dtype.format.lowest
    return <uint64_t>value[0] <= dtype.format.highest


cdef object whole_number(
    object leaf, DType dtype, Device device, int64_t position, const Shape* dims
):
    """An integer must fit. A float is cast."""
    lowest, highest = dtype.format.lowest, dtype.format.highest
    if not isinstance(leaf, float):
        if lowest <= leaf <= highest:
            return leaf
        shown = leaf if leaf.bit_length() < 256 else f"of {leaf.bit_length()} bits"
        raise OverflowError(f"the integer {shown} does not fit {dtype} ({lowest} to {highest})")
    if lowest - 1 < leaf < highest + 1:
        return int(leaf)
    if <int>setting(device, OVERFLOW) == kRaise:
        raise overflow_error(leaf, position, shape_tuple(dims), dtype)
    return 0 if isnan(leaf) else highest if leaf > 0 else lowest


cdef double real_number(object leaf, DType dtype, Device device) except? -1:
    """An integer past 53 bits is rounded such that it reaches `dtype` with one rounding in all."""
    if not isinstance(leaf, int) or leaf.bit_length() <= 53:
        return leaf
    dropped = leaf.bit_length() - 53
    kept, rest = divmod(abs(leaf), <object>1 << dropped)
    cdef int mode = setting(device, ROUNDING)
    if dtype is not FLOAT64:
        kept |= rest != 0
    elif mode == kNearestAway:
        kept += rest >> (dropped - 1)
    elif mode == kUp or mode == kDown:
        kept += rest != 0 and (leaf < 0) == (mode == kDown)
    elif mode != kTowardZero:
        return leaf
    return (kept if leaf > 0 else -kept) << dropped


cdef Array from_leaves(
    type cls, list leaves, int kinds, const Shape* dims, DType dtype, Device device
):
    """Python numbers in a 64-bit format, from which one cast takes them to `dtype`."""
    cdef DType wide = COMPLEX128 if kinds & COMPLEXES else FLOAT64
    if dtype.format.kind == kBool:
        wide = BOOL
    elif dtype.format.kind == kInteger and wide is FLOAT64:
        wide = INT64 if dtype.format.is_signed else UINT64
    if len(leaves) != count(dims):
        raise ValueError("the nested sequence is ragged: it misstates its length")
    cdef Array array = allocate(cls, wide, dims, CPU)
    cdef uint64_t mode = enter_default_float_mode()
    try:
        write_leaves(array, leaves, dtype, device)
    finally:
        restore_float_mode(mode)
    return array


cdef int write_leaves(Array array, list leaves, DType dtype, Device device) except -1:
    cdef DType wide = array.dtype
    cdef const Shape* dims = &array.dims
    cdef void* data = array.storage.data
    cdef bint whole = wide is INT64 or wide is UINT64
    cdef int64_t i
    for i, leaf in enumerate(leaves):
        look_for_signals(i)
        if wide is FLOAT64:
            (<double*>data)[i] = real_number(leaf, dtype.real, device)
        elif whole and read_fitting_int(leaf, dtype, <int64_t*>data + i):
            continue
        elif wide is INT64:
            (<int64_t*>data)[i] = whole_number(leaf, dtype.scalar, device, i, dims)
        elif wide is UINT64:
            (<uint64_t*>data)[i] = whole_number(leaf, dtype.scalar, device, i, dims)
        elif wide is BOOL:
            (<char*>data)[i] = <bint>leaf
        else:
            (<double*>data)[2 * i] = real_number(leaf.real, dtype.real, device)
            (<double*>data)[2 * i + 1] = leaf.imag
    return 0
