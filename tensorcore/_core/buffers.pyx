"""Arrays over NumPy's memory or any buffer's, and NumPy arrays over ours."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint8_t, uint64_t

from tensorcore._core.array cimport (
    MAX_AXES, Array, Shape, borrow_storage, check_ndim, checked_bits, count, is_contiguous,
    parse_shape, wrap_memory, wrap_storage,
)
from tensorcore._core.device cimport CPU, Device
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.registry cimport from_numpy_dtype

from operator import index

from numpy import empty, ndarray


@cython.final
@cython.no_gc
cdef class HeldBuffer:
    cdef Py_buffer view

    def __cinit__(self, source, int flags):
        PyObject_GetBuffer(source, &self.view, flags)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cpdef Array view_of_numpy(type cls, object source):
    """Shares an ndarray, unless its bytes are swapped.

    ml_dtypes keeps a sub-byte value in the low bits of a byte, which is a stride like any other.
    """
    numpy_dtype = source.dtype
    cdef DType dtype = from_numpy_dtype(numpy_dtype)
    if not numpy_dtype.isnative:
        source = source.byteswap().view(numpy_dtype.newbyteorder())
    # Asking for no format lets ml_dtypes' types through.
    cdef HeldBuffer held = HeldBuffer(source, PyBUF_STRIDES)
    cdef Shape dims
    cdef int64_t strides[MAX_AXES]
    cdef int axis
    check_ndim(held.view.ndim)
    dims.ndim = held.view.ndim
    for axis in range(dims.ndim):
        dims.sizes[axis], strides[axis] = held.view.shape[axis], held.view.strides[axis] * 8
    return wrap_memory(cls, held.view.buf, dtype, &dims, strides, CPU, held.view.readonly, held)


def packed_bits(DType dtype not None, shape):
    """The size of a new array, once its shape is checked."""
    cdef Shape dims
    parse_shape(shape, &dims)
    return checked_bits(&dims, dtype)


def view_of_address(
    type cls, uint64_t first, DType dtype not None, shape, bit_strides, Device device not None,
    owner, bint readonly=False,
):
    """An array over memory that `owner` keeps alive, on any device. No strides mean dense."""
    cdef Shape dims
    cdef int64_t strides[MAX_AXES]
    parse_shape(shape, &dims)
    if bit_strides is None:
        nbytes = (checked_bits(&dims, dtype) + 7) // 8
        storage = borrow_storage(<void*>first, nbytes, device, readonly, owner)
        return wrap_storage(cls, storage, dtype, &dims)
    for axis in range(dims.ndim):
        strides[axis] = bit_strides[axis]
    return wrap_memory(cls, <void*>first, dtype, &dims, strides, device, readonly, owner)


def is_readonly(Array array not None):
    return array.readonly


def is_byte_contiguous(Array array not None):
    """Whether the array is contiguous and starts on a byte boundary."""
    return count(&array.dims) == 0 or (array.offset % 8 == 0 and is_contiguous(array))


cdef int check_on_host(Array array) except -1:
    if array.storage.device is not CPU and array.storage.device.type == "cuda":
        raise BufferError(f"the host cannot read memory on {array.storage.device}")
    return 0


cpdef object numpy_view(Array array, object numpy_dtype):
    """Shares an array whose elements are whole bytes."""
    check_on_host(array)
    if count(&array.dims) == 0:
        return empty(array.shape, numpy_dtype)
    strides = [array.strides[axis] // 8 for axis in range(array.dims.ndim)]
    view = ndarray(array.shape, numpy_dtype, array.storage, array.offset // 8, strides)
    if array.readonly:
        view.flags.writeable = False
    return view


cpdef Array view_of_buffer(type cls, object buffer, DType dtype, object shape, object offset):
    """Shares packed bytes from `offset` on. With no shape, it takes as many values as fit."""
    cdef HeldBuffer held = HeldBuffer(buffer, PyBUF_SIMPLE)
    offset = index(offset)
    if not 0 <= offset <= held.view.len:
        raise ValueError(f"the offset {offset} is outside the buffer's {held.view.len} bytes")
    cdef int64_t available = held.view.len - offset
    cdef Shape dims
    parse_shape(available * 8 // dtype.item_bits if shape is None else shape, &dims)
    cdef int64_t needed = (checked_bits(&dims, dtype) + 7) // 8
    if shape is None and needed != available:
        raise ValueError(f"{available} bytes are not a whole number of {dtype} values")
    if needed > available:
        raise ValueError(
            f"the shape {shape} of {dtype} takes {needed} bytes, but the buffer has {available}"
        )
    cdef uint8_t* first = <uint8_t*>held.view.buf + <int64_t>offset
    storage = borrow_storage(first, needed, CPU, held.view.readonly, held)
    return wrap_storage(cls, storage, dtype, &dims)


def packed_bytes(Array array not None):
    """A memoryview of exactly the packed elements, with any spare bits zero; else None."""
    cdef int64_t bits = count(&array.dims) * array.dtype.item_bits, first = array.offset // 8
    check_on_host(array)
    if bits == 0:
        return memoryview(b"")
    if array.offset % 8 or not is_contiguous(array):
        return None
    if bits % 8 and array.storage.data[first + bits // 8] >> bits % 8:
        return None
    view = memoryview(array.storage)[first : first + (bits + 7) // 8]
    return view.toreadonly() if array.readonly else view
