"""Storage, and the strided array over it that every layer below `Tensor` works with."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.number cimport PyIndex_Check
from libc.stdint cimport int64_t, uint8_t, uint64_t

from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType

from operator import index


cdef extern from *:
    """
    #define call_new(cls, arguments) \\
        ((PyTypeObject*)(cls))->tp_new((PyTypeObject*)(cls), arguments, NULL)
    """
    object call_new(object cls, object arguments)
    bint __builtin_mul_overflow(int64_t a, int64_t b, int64_t* product) nogil


cdef object PRIVATE = object()
cdef tuple PRIVATE_ARGUMENTS = (PRIVATE,)


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Storage:
    def __dealloc__(self):
        if self.allocator != NULL:
            self.allocator.release(self.data, self.nbytes)

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.device.type == "cuda":
            raise BufferError(f"the host cannot read memory on {self.device}")
        PyBuffer_FillInfo(view, self, self.data, self.nbytes, self.readonly, flags)


@cython.no_gc
@cython.freelist(16)
cdef class Array:
    def __cinit__(self, token=None):
        if token is not PRIVATE:
            raise TypeError("make a tensor with tc.asarray, tc.zeros or the like")

    @property
    def shape(self):
        """The length of each axis. Lanes are part of the dtype, not an axis."""
        return shape_tuple(&self.dims)

    @property
    def ndim(self):
        """The number of axes."""
        return self.dims.ndim

    @property
    def size(self):
        """The number of elements."""
        return count(&self.dims)

    @property
    def nbytes(self):
        """The bytes that the elements take when packed."""
        return (count(&self.dims) * self.dtype.item_bits + 7) // 8

    @property
    def device(self):
        """Where the elements are."""
        return self.storage.device


def placement(Array array not None):
    """The storage's address, the offset and strides in bits, and what keeps the memory alive."""
    strides = tuple([array.strides[axis] for axis in range(array.dims.ndim)])
    return <uint64_t>array.storage.data, array.offset, strides, array.storage.owner


cdef inline Array blank(type cls):
    return <Array>call_new(cls, PRIVATE_ARGUMENTS)


cdef Storage borrow_storage(void* data, int64_t nbytes, Device device, bint readonly, object owner):
    cdef Storage storage = Storage.__new__(Storage)
    storage.data, storage.nbytes, storage.device = <uint8_t*>data, nbytes, device
    storage.readonly, storage.owner = readonly, owner
    return storage


cdef Array wrap_storage(type cls, Storage storage, DType dtype, const Shape* dims):
    """A contiguous array at the start of a storage that is large enough."""
    cdef Array array = blank(cls)
    array.storage, array.dtype, array.readonly = storage, dtype, storage.readonly
    copy_shape(&array.dims, dims)
    set_contiguous_strides(array)
    return array


cdef Array new_array(
    type cls, DType dtype, const Shape* dims, Device device, const Allocator* allocator, bint zeroed
):
    cdef int64_t bits = checked_bits(dims, dtype)
    cdef Storage storage = borrow_storage(NULL, (bits + 7) // 8, device, False, None)
    storage.data = <uint8_t*>allocator.acquire(storage.nbytes, zeroed)
    if storage.data == NULL:
        raise MemoryError(
            f"cannot allocate {storage.nbytes} bytes for {shape_tuple(dims)} values of {dtype}"
        )
    storage.allocator = allocator
    if bits % 8:
        storage.data[storage.nbytes - 1] = 0
    return wrap_storage(cls, storage, dtype, dims)


cdef Array wrap_memory(
    type cls, void* first, DType dtype, const Shape* dims, const int64_t* strides,
    Device device, bint readonly, object owner,
):
    """An array over another library's memory, given its first element and its strides in bits."""
    checked_bits(dims, dtype)
    cdef Array array = wrap_storage(
        cls, borrow_storage(first, 0, device, readonly, owner), dtype, dims
    )
    cdef int axis
    cdef int64_t low, high
    if count(dims) == 0:
        return array
    for axis in range(dims.ndim):
        if dims.sizes[axis] > 1:
            array.strides[axis] = strides[axis]
    find_extent(array, &low, &high)
    array.storage.data += low >> 3
    array.storage.nbytes = ((high + 7) >> 3) - (low >> 3)
    array.offset = -(low >> 3) * 8
    return array


cdef Array alias(Array array):
    """A second array over the same elements, for the caller to reshape."""
    cdef Array view = blank(type(array))
    cdef int axis
    view.storage, view.dtype, view.readonly = array.storage, array.dtype, array.readonly
    view.offset = array.offset
    copy_shape(&view.dims, &array.dims)
    for axis in range(array.dims.ndim):
        view.strides[axis] = array.strides[axis]
    return view


cdef void set_contiguous_strides(Array array) noexcept:
    cdef int64_t stride = array.dtype.item_bits
    cdef int axis
    for axis in reversed(range(array.dims.ndim)):
        array.strides[axis] = stride
        stride *= max(array.dims.sizes[axis], 1)


cdef int check_ndim(int ndim) except -1:
    if ndim > MAX_DIMS:
        raise ValueError(f"a tensor has at most {MAX_DIMS} dimensions, not {ndim}")
    return 0


cdef int parse_shape(object spec, Shape* dims, bint allow_unknown=False) except -1:
    """Reads an integer or a sequence of them. `allow_unknown` lets -1 through."""
    cdef tuple sizes
    if type(spec) is tuple:
        sizes = <tuple>spec
    elif type(spec) is int or (PyIndex_Check(spec) and getattr(spec, "ndim", 0) == 0):
        sizes = (spec,)
    elif isinstance(spec, str) or not hasattr(spec, "__len__"):
        raise TypeError(f"a shape is an integer or a sequence of integers, not {spec!r}")
    elif len(spec) > MAX_DIMS:
        raise ValueError(f"a tensor has at most {MAX_DIMS} dimensions, not {len(spec)}")
    else:
        sizes = tuple(spec)
    check_ndim(len(sizes))
    dims.ndim = len(sizes)
    cdef int axis
    for axis in range(dims.ndim):
        if not PyIndex_Check(sizes[axis]):
            raise TypeError(f"a shape's lengths are integers, not {sizes[axis]!r:.80}")
        size = sizes[axis] if type(sizes[axis]) is int else index(sizes[axis])
        try:
            dims.sizes[axis] = size
        except OverflowError:
            raise ValueError(f"the shape {sizes} is too large") from None
        if dims.sizes[axis] < -<int>allow_unknown:
            raise ValueError(f"the shape {sizes} has a negative length")
    return 0


cdef int64_t checked_bits(const Shape* dims, DType dtype) except -1:
    """The packed size. Empty shapes are checked too, so that no stride can overflow."""
    cdef int64_t bits = dtype.item_bits
    cdef int axis
    for axis in range(dims.ndim):
        if __builtin_mul_overflow(bits, max(dims.sizes[axis], 1), &bits) or bits >> 62:
            raise ValueError(f"the shape {shape_tuple(dims)} is too large for {dtype}")
    return bits if count(dims) else 0


cdef tuple shape_tuple(const Shape* dims):
    return tuple([dims.sizes[axis] for axis in range(dims.ndim)])


cdef int check_writable(Array array) except -1:
    if array.readonly:
        raise ValueError("this tensor is read-only; write to a copy of it")
    return 0


cdef bint is_contiguous(Array array) noexcept:
    """Whether the elements follow each other in row-major order, with no gap."""
    cdef int64_t stride = array.dtype.item_bits
    cdef int axis
    for axis in reversed(range(array.dims.ndim)):
        if array.dims.sizes[axis] != 1 and array.strides[axis] != stride:
            return count(&array.dims) == 0
        stride *= array.dims.sizes[axis]
    return True


cdef void find_extent(Array array, int64_t* low, int64_t* high) noexcept:
    """The first bit of a non-empty array, and the bit after its last."""
    cdef int64_t reach
    cdef int axis
    low[0], high[0] = array.offset, array.offset + array.dtype.item_bits
    for axis in range(array.dims.ndim):
        reach = (array.dims.sizes[axis] - 1) * array.strides[axis]
        low[0] += min(reach, 0)
        high[0] += max(reach, 0)


cdef inline int64_t bits_between(Array a, Array b) noexcept:
    return <int64_t>((<uint64_t>b.storage.data - <uint64_t>a.storage.data) * 8)


cdef bint may_overlap(Array a, Array b) noexcept:
    cdef int64_t a_low, a_high, b_low, b_high, shift = bits_between(a, b)
    if count(&a.dims) == 0 or count(&b.dims) == 0:
        return False
    find_extent(a, &a_low, &a_high)
    find_extent(b, &b_low, &b_high)
    return a_low < b_high + shift and b_low + shift < a_high


cdef bint same_elements(Array a, Array b) noexcept:
    """Whether each element of one has exactly the bits of the other's at the same index."""
    cdef int axis
    if (
        a.offset != b.offset + bits_between(a, b)
        or a.dtype.item_bits != b.dtype.item_bits
        or not same_shape(&a.dims, &b.dims)
    ):
        return False
    for axis in range(a.dims.ndim):
        if a.dims.sizes[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return True
