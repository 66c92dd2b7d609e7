"""Functions that make a tensor."""

from cpython.long cimport PyLong_AsLongLongAndOverflow

from tensorcore._core.array cimport Array, Shape
from tensorcore._core.buffers cimport view_of_buffer
from tensorcore._core.device cimport CPU, Device, device as as_device
from tensorcore._core.policy.layer cimport FLOAT_DTYPE, ROUNDING
from tensorcore._core.policy.resolve cimport chosen_device, setting
from tensorcore._core.views cimport subview
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kComplex, kStochastic
from tensorcore._dtypes.registry cimport dtype as as_dtype
from tensorcore._ops.cast.convert cimport reshape
from tensorcore._ops.devices cimport allocate, allocate_shaped
from tensorcore._ops.exchange.importing cimport as_array, assign, device_among, operand

from operator import index

from tensorcore._core.buffers import packed_bytes
from tensorcore._core.deferred import Deferred
from tensorcore._core.options import merge_options
from tensorcore._dtypes.registry import stored_dtype
from tensorcore._ops.exchange.importing import fill
from tensorcore._tensor.tensor import Tensor as tensor_class

cdef type Tensor = tensor_class
cdef object ranges = Deferred("tensorcore._ops.creation.ranges")


cdef enum Contents:
    UNSET
    ZEROS
    ONES


def asarray(obj, /, dtype=None, *, device=None, copy=None, options=None):
    """A tensor from Python numbers, nested sequences or an array, shared where layouts agree.

    With a laned dtype, the last axis becomes the lanes.
    """
    if options is not None:
        dtype, device = merge_options(dtype, device, options)
    return as_array(
        Tensor,
        obj,
        None if dtype is None else as_dtype(dtype),
        None if device is None else as_device(device),
        copy,
    )


def frombuffer(buffer, dtype=None, *, shape=None, offset=0):
    """A tensor that shares packed bytes, from byte `offset` on. With no shape it takes them all."""
    dtype = setting(CPU, FLOAT_DTYPE) if dtype is None else stored_dtype(dtype)
    if isinstance(buffer, Array):
        buffer = packed_bytes(buffer)
        if buffer is None:
            raise BufferError("this view is no plain run of bytes; use its tobytes()")
    return view_of_buffer(Tensor, buffer, dtype, shape, offset)


cdef Array filled(shape, value, DType dtype, Device device):
    if dtype is None:
        dtype = as_array(Tensor, value, None, device).dtype
    # One cast serves every element, unless each is to be rounded at random.
    if isinstance(value, (int, float)) and <int>setting(device, ROUNDING) != kStochastic:
        if dtype.format.kind != kComplex:
            return fill(allocate_shaped(Tensor, dtype, shape, device), value)
        value = as_array(Tensor, value, dtype.scalar, device)
    return assign(allocate_shaped(Tensor, dtype, shape, device), value)


cdef Array create(shape, Contents contents, dtype, device, options):
    if options is not None:
        dtype, device = merge_options(dtype, device, options)
    cdef Device place = chosen_device(device)
    cdef DType format = setting(place, FLOAT_DTYPE) if dtype is None else as_dtype(dtype)
    if contents == ONES:
        return filled(shape, 1, format, place)
    # A plain length skips the parser, which is a large part of a small call.
    cdef Shape line
    cdef int overflow
    line.ndim = 1
    line.sizes[0] = PyLong_AsLongLongAndOverflow(shape, &overflow) if type(shape) is int else -1
    if line.sizes[0] < 0:
        return allocate_shaped(Tensor, format, shape, place, contents == ZEROS)
    return allocate(Tensor, format, &line, place, contents == ZEROS)


cdef tuple like(x, dtype, device, options, fill_value=None):
    """The shape of `x`, and its format and device unless the call names others."""
    dtype, device = merge_options(dtype, device, options)
    cdef Array model = operand(x, device or device_among((fill_value,)))
    return model.shape, dtype or model.dtype, device or model.device


def empty(shape, dtype=None, *, device=None, options=None):
    """A tensor whose values are not set."""
    return create(shape, UNSET, dtype, device, options)


def zeros(shape, dtype=None, *, device=None, options=None):
    """A tensor of zeros. e8m0 has no zero, and gets its nearest value, 2^-127."""
    return create(shape, ZEROS, dtype, device, options)


def ones(shape, dtype=None, *, device=None, options=None):
    """A tensor of ones."""
    return create(shape, ONES, dtype, device, options)


def full(shape, fill_value, dtype=None, *, device=None, options=None):
    """A tensor filled with a value, in the format that `asarray` gives it unless one is named."""
    dtype, device = merge_options(dtype, device, options)
    return filled(shape, fill_value, dtype, chosen_device(device))


def empty_like(x, /, dtype=None, *, device=None, options=None):
    """`empty`, with the shape of `x` and by default its format and device."""
    shape, dtype, device = like(x, dtype, device, options)
    return create(shape, UNSET, dtype, device, None)


def zeros_like(x, /, dtype=None, *, device=None, options=None):
    """`zeros`, with the shape of `x` and by default its format and device."""
    shape, dtype, device = like(x, dtype, device, options)
    return create(shape, ZEROS, dtype, device, None)


def ones_like(x, /, dtype=None, *, device=None, options=None):
    """`ones`, with the shape of `x` and by default its format and device."""
    shape, dtype, device = like(x, dtype, device, options)
    return create(shape, ONES, dtype, device, None)


def full_like(x, /, fill_value, dtype=None, *, device=None, options=None):
    """`full`, with the shape of `x` and by default its format and device."""
    shape, dtype, device = like(x, dtype, device, options, fill_value)
    return filled(shape, fill_value, dtype, device)


def eye(n_rows, n_cols=None, /, *, k=0, dtype=None, device=None, options=None):
    """Zeros, with ones on diagonal `k`: 0 is the main one, and those above it are positive."""
    rows, k = index(n_rows), index(k)
    columns = rows if n_cols is None else index(n_cols)
    cdef Array matrix = create((rows, columns), ZEROS, dtype, device, options)
    row, column = max(-k, 0), max(k, 0)
    length = min(rows - row, columns - column)
    if length > 0:
        first, step = row * columns + column, columns + 1
        assign(subview(reshape(matrix, -1), slice(first, first + length * step, step)), 1)
    return matrix


def arange(start, /, stop=None, step=1, dtype=None, *, device=None, options=None):
    """The values `start + i * step` before `stop`, computed in 64 bits and rounded once.

    With one argument it counts from 0. Integers that do not fit the format raise OverflowError.
    """
    dtype, device = merge_options(dtype, device, options)
    return ranges.arange(Tensor, start, stop, step, dtype, chosen_device(device))


def linspace(start, stop, /, num=50, *, dtype=None, device=None, endpoint=True, options=None):
    """`num` evenly spaced values, computed in float64 and rounded once (down, to integers)."""
    dtype, device = merge_options(dtype, device, options)
    return ranges.linspace(Tensor, start, stop, num, endpoint, dtype, chosen_device(device))
