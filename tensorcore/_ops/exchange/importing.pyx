"""Turns whatever a function is given into an array, on the right device."""

from cpython.buffer cimport PyObject_CheckBuffer

from tensorcore._backend.base cimport backend_of
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._core.array cimport (
    MAX_DIMS, Array, Shape, check_ndim, check_writable, checked_bits, count,
)
from tensorcore._core.buffers cimport view_of_numpy
from tensorcore._core.device cimport CPU, Device
from tensorcore._core.policy.resolve cimport chosen_device
from tensorcore._core.views cimport join_lanes, split_lanes, subview
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kFloat, kInteger, kNative, kNearestEven
from tensorcore._dtypes.promotion cimport promote
from tensorcore._dtypes.registry cimport FLOAT64
from tensorcore._ops.cast.convert cimport PLAIN, cast_into, convert_into, copied, resolve_cast_mode
from tensorcore._ops.devices cimport allocate, check_same_device, require_backend
from tensorcore._ops.exchange.nested_numbers cimport (
    ARRAYS, default_dtype, flatten, from_leaves, is_sequence, kind_of, measure,
)

from collections.abc import Sequence

import numpy

from tensorcore._core.deferred import Deferred
from tensorcore._core.encoded import Encoded
from tensorcore._ops.cast.transfers import moved

cdef object foreign_arrays = Deferred("tensorcore._ops.exchange.foreign_arrays")
# The one look-up of a higher layer here: a result is a `Tensor` even if no operand is one.
cdef object tensor_module = Deferred("tensorcore._tensor.tensor")
cdef tuple NUMPY_TYPES = (numpy.ndarray, numpy.generic)


cdef bint is_other_sequence(object source) except -1:
    return isinstance(source, Sequence) and not (
        PyObject_CheckBuffer(source) or isinstance(source, str)
    )


cdef int check_nesting(object source, int depth) except -1:
    """Refuses a sequence that holds itself, which Python's recursion limit may catch too late."""
    check_ndim(depth)
    for item in source:
        if kind_of(item) == ARRAYS and type(item) is not range and is_other_sequence(item):
            check_nesting(item, depth + 1)
    return 0


cdef Array from_parts(type cls, object source, DType dtype, Device device):
    """A sequence that holds arrays: each item is converted alone, so none is rounded twice."""
    check_nesting(source, 1)
    cdef list parts = [as_array(cls, item, dtype, device) for item in source]
    cdef set formats = {item.dtype for item in parts}
    if len(formats) > 1:
        # Promotion is not associative, so the order is fixed.
        for format in sorted(formats, key=str):
            dtype = promote(dtype or format, format)
        return from_parts(cls, source, dtype, device)
    cdef Array part, first = parts[0]
    cdef Shape dims
    check_ndim(first.dims.ndim + 1)
    dims.ndim = first.dims.ndim + 1
    for axis, size in enumerate((len(parts), *first.shape)):
        dims.sizes[axis] = size
    cdef Array whole = allocate(cls, first.dtype, &dims, device)
    for i, part in enumerate(parts):
        if part.shape != first.shape:
            raise ValueError(f"the sequence is ragged: it holds {first.shape} and {part.shape}")
        convert_into(subview(whole, i), part, &PLAIN)
    return whole


cdef tuple from_python(type cls, object source, DType dtype, Device device):
    cdef Shape dims
    cdef list leaves = []
    measure(source, &dims)
    # A range, or one list repeated, can stand for more than memory holds. Find out before reading.
    if checked_bits(&dims, FLOAT64) >> 33:
        allocate(cls, FLOAT64, &dims, CPU)
    cdef int kinds = flatten(source, &dims, 0, leaves)
    if not kinds & ARRAYS:
        dtype = dtype or default_dtype(kinds, device)
        return from_leaves(cls, leaves, kinds, &dims, dtype, device), dtype, False
    cdef Array array
    if (
        isinstance(leaves[0], numpy.number)
        and len(leaves) == count(&dims)
        and len(set(map(type, leaves))) == 1
    ):
        array = view_of_numpy(cls, numpy.asarray(source))
    else:
        array = from_parts(cls, source, dtype and dtype.scalar, device)
    return array, array.dtype, False


cdef object exported_to_numpy(object source):
    """None for an array that only DLPack can pass, such as torch's bfloat16.

    NumPy goes first because it alone carries JAX's narrow integers and torch's lazy negation.
    """
    if not hasattr(source, "__dlpack__"):
        return numpy.asarray(memoryview(source) if isinstance(source, bytes) else source)
    try:
        return numpy.asarray(source) if hasattr(source, "__array__") else None
    except TypeError:
        return None


cdef inline bint is_known_on_host(object source) except -1:
    return isinstance(source, (int, float, list, tuple)) or isinstance(source, NUMPY_TYPES)


cdef Device gpu_of_foreign(object source):
    """The GPU that another library's array is on; None for anything else."""
    return None if is_known_on_host(source) else foreign_arrays.gpu_of(source)


cdef tuple from_foreign(type cls, object source):
    cdef Array array
    if gpu_of_foreign(source) is not None:
        array, shared = foreign_arrays.borrow(cls, source)
        return array, array.dtype, shared
    if hasattr(source, "mask") and isinstance(source, numpy.ma.MaskedArray):
        raise TypeError("a tensor has no mask; pass the masked array's .filled(value)")
    exported = exported_to_numpy(source)
    if exported is None:
        array, shared = foreign_arrays.borrow(cls, source)
        return array, array.dtype, shared
    if exported.dtype.kind in "OSU" and exported is not source:
        raise TypeError(f"cannot make a tensor from {type(source).__name__}")
    array = view_of_numpy(cls, exported)
    if array.dtype.bits % 8 or isinstance(source, numpy.generic):
        return copied(array), array.dtype, False
    return array, array.dtype, exported.dtype.isnative


def dequantized_for(source, DType dtype, rounding=None, overflow=None):
    """The values to cast to `dtype`; already in it, if dequantizing rounds as the cast would."""
    if dtype is None:
        return source.dequantize()
    cdef CastMode how = resolve_cast_mode(source.device, 0, rounding, overflow, None)
    if dtype.format.kind == kFloat and how.rounding == kNearestEven and how.overflow == kNative:
        return source.dequantize(dtype.scalar)
    return source.dequantize("float64" if dtype.real is FLOAT64 else "float32")


cdef tuple gather_values(type cls, object source, DType dtype, Device device):
    """The values as an array, the format that they would have, and whether they are shared."""
    if isinstance(source, Array):
        return source, (<Array>source).dtype, True
    if isinstance(source, Encoded):
        array = dequantized_for(source, dtype)
        return array, array.dtype, False
    if is_sequence(source) or kind_of(source) != ARRAYS:
        return from_python(cls, source, dtype, device)
    if is_other_sequence(source):
        return from_python(cls, list(source), dtype, device)
    return from_foreign(cls, source)


cdef Device device_of(object source):
    """Where a tensor is, or an array that counts as one because it is on a GPU; else None.

    A nested sequence is where its first item is.
    """
    cdef int depth = 0
    while isinstance(source, (list, tuple)) and depth < MAX_DIMS and len(source):
        source = source[0]
        depth += 1
    if isinstance(source, Array):
        return (<Array>source).storage.device
    if is_known_on_host(source):
        return None
    return source.device if isinstance(source, Encoded) else gpu_of_foreign(source)


cpdef Array wide_values(type cls, object source, DType dtype, Device device):
    """Any source as an array that one cast takes to `dtype`, with no copy if it is an array."""
    cdef Array array = gather_values(cls, source, dtype, device)[0]
    if array.storage.device is not device and device_of(source) is None:
        array = moved(array, device)
    if (
        dtype.lanes == 1
        or array.dtype.lanes != 1
        or array.dims.ndim == 0
        or isinstance(source, Array)
    ):
        return array
    laned = array.dtype.with_lanes(dtype.lanes)
    joined = join_lanes(array, laned)
    return joined if joined is not None else join_lanes(copied(array), laned)


cpdef Array assign(Array out, object source):
    """`out[...] = source`. A value that already has the format is copied, whatever the policy."""
    cdef Array values = wide_values(type(out), source, out.dtype, out.storage.device)
    if values.dtype.scalar is not out.dtype.scalar:
        return cast_into(out, values)
    check_writable(out)
    convert_into(out, values, &PLAIN)
    return out


def fill(Array out not None, number):
    """`out[...] = number`, for a real format and any rounding but stochastic.

    The host casts it, by the policy of `out`'s device, so that nothing has to be copied there.
    """
    cdef Device device = out.storage.device
    cdef DType dtype = out.dtype.scalar
    cdef Array value = gather_values(type(out), number, dtype, device)[0]
    cdef CastMode mode
    if value.dtype is not dtype:
        rounding = "toward_zero" if dtype.format.kind == kInteger else None
        mode = resolve_cast_mode(device, 1, rounding, None, None)
        wide, value = value, allocate(type(out), dtype, &value.dims, CPU)
        convert_into(value, wide, &mode)
    backend_of(device).cast(split_lanes(out), value, &PLAIN)
    return out


cpdef Array as_array(
    type cls, object source, DType dtype=None, Device device=None, object copy=None
):
    if device is None:
        device = device_of(source) or chosen_device(None)
    require_backend(device)
    cdef Array array, joined
    cdef DType natural
    cdef bint shared
    array, natural, shared = gather_values(cls, source, dtype, device)
    dtype = dtype or natural
    if array.storage.device is not device:
        if copy is not None and not copy:
            raise ValueError(f"copy=False, but going from {array.device} to {device} needs a copy")
        array, shared = moved(array, device), False
    cdef bint regroups = dtype.lanes != array.dtype.lanes
    if regroups:
        array = split_lanes(array)
        check_ndim(array.dims.ndim - (dtype.lanes != 1))
    if copy is not None and not copy and not (shared and array.dtype.scalar is dtype.scalar):
        raise ValueError(f"copy=False, but {type(source).__name__} needs a copy to become {dtype}")
    if array.dtype.scalar is not dtype.scalar:
        out = allocate(cls, dtype.with_lanes(array.dtype.lanes), &array.dims, device)
        array = cast_into(out, array)
    elif copy and shared:
        array = copied(array)
    if not regroups:
        return array
    joined = join_lanes(array, dtype)
    if joined is None and copy is not None and not copy:
        raise ValueError(f"copy=False, but a last axis with gaps needs a copy to become {dtype}")
    return joined if joined is not None else join_lanes(copied(array), dtype)


def get_tensor_class():
    return tensor_module.Tensor


cpdef Array operand(object source, Device device=None):
    """A function's array argument: a tensor, a quantized one as floats, or what `asarray` takes.

    A tensor, or any array on a GPU, stays there. The rest goes to `device`, or else the policy's.
    """
    if isinstance(source, Array):
        return <Array>source
    if isinstance(source, Encoded):
        return source.dequantize()
    return as_array(tensor_module.Tensor, source, None, device_of(source) or device)


cpdef Device device_among(object sources):
    """The device of the first tensor among a function's arguments; None if there is none."""
    for source in sources:
        device = device_of(source)
        if device is not None:
            return device
    return None


def operands(*sources):
    """Several array arguments, on one device."""
    cdef Device device = device_among(sources)
    arrays = [operand(source, device) for source in sources]
    for array in arrays:
        check_same_device(arrays[0], array)
    return arrays
