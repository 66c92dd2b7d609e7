# Runs of any array, read into or written from the float that a kernel computes in.

from libc.stdint cimport int64_t, uint8_t

from tensorcore._core.array cimport Array, count
from tensorcore._backend.cpu.cast.conversion cimport TILE, Conversion, TileBuffer, convert, plan_conversion
from tensorcore._backend.cpu.iterator.strided cimport (
    StridedIterator, gather, locate, merge_axes, read, scatter, start_iterator, stream,
)
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Overflow, kNative, kNearestEven

cdef enum:
    # A result this large would only push itself out of the cache.
    STREAM_FROM_BYTES = 24 << 20


cdef struct Port:
    StridedIterator iterator
    Conversion conversion
    int width  # of the kernel's values, in bytes
    bint streaming  # if so, each thread must call `finish_streaming`


cdef inline void open_input(Port* port, Array array, DType compute) noexcept:
    start_iterator(&port.iterator, array, &array.dims)
    merge_axes(&port.iterator)
    plan_conversion(&port.conversion, &array.dtype.format, &compute.format, kNearestEven, kNative)
    port.width = compute.bits // 8


cdef inline void open_output(Port* port, Array array, DType compute, Overflow overflow) noexcept:
    start_iterator(&port.iterator, array, &array.dims)
    merge_axes(&port.iterator)
    plan_conversion(&port.conversion, &compute.format, &array.dtype.format, kNearestEven, overflow)
    port.width = (compute.bits + 7) // 8
    port.streaming = (
        port.iterator.bits % 8 == 0
        and is_one_run(&port.iterator)
        and count(&array.dims) * (port.iterator.bits // 8) >= STREAM_FROM_BYTES
    )


cdef inline const void* load(
    const Port* port, int64_t start, int64_t n, void* to, bint in_place
) noexcept nogil:
    """The values in `to`; or where they are, if `in_place` allows and they need no conversion."""
    cdef TileBuffer tile
    cdef const void* found
    cdef int64_t done = 0, part
    if port.conversion.length == 0:
        if in_place:
            return read(&port.iterator, start, n, to)
        gather(&port.iterator, start, n, to)
        return to
    while done < n:
        part = min(n - done, TILE)
        found = read(&port.iterator, start + done, part, tile.bytes)
        convert(&port.conversion, found, <uint8_t*>to + done * port.width, part, NULL)
        done += part
    return to


cdef inline void store(
    const Port* port, int64_t start, int64_t n, const void* values
) noexcept nogil:
    cdef TileBuffer tile
    cdef const void* codes
    cdef void* place
    cdef int64_t done = 0, part
    while done < n:
        part = min(n - done, TILE)
        codes = <const uint8_t*>values + done * port.width
        place = locate(&port.iterator, start + done, part)
        if port.conversion.length and place and not port.streaming:
            convert(&port.conversion, codes, place, part, NULL)
        else:
            if port.conversion.length:
                convert(&port.conversion, codes, tile.bytes, part, NULL)
                codes = tile.bytes
            if port.streaming:
                stream(address(&port.iterator, start + done), codes, part * (port.iterator.bits >> 3))
            else:
                scatter(&port.iterator, start + done, part, codes)
        done += part


cdef inline bint is_one_run(const StridedIterator* iterator) noexcept nogil:
    return iterator.dims.ndim == 1 and iterator.strides[0] == iterator.bits


cdef inline void* address(const StridedIterator* iterator, int64_t index) noexcept nogil:
    """Of a value of an array that is one run."""
    return iterator.data + ((iterator.offset + index * iterator.bits) >> 3)
