"""A loader reads any array as a kernel's compute type, and a storer writes it from that type."""

from libc.stdint cimport int64_t, uint8_t

from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer, convert, plan_conversion
from tensorcore._backend.cpu.iterator.strided cimport (
    STREAM_FROM_BYTES, gather, locate, merge_axes, read, scatter, start_iterator, stream,
)
from tensorcore._core.array cimport Array, count
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Overflow, kNative, kNearestEven


cdef void open_input(Loader* loader, Array array, DType compute) noexcept:
    start_iterator(&loader.iterator, array, &array.dims)
    merge_axes(&loader.iterator)
    plan_conversion(&loader.conversion, &array.dtype.format, &compute.format, kNearestEven, kNative)
    loader.width = compute.bits // 8


cdef void open_output(Storer* storer, Array array, DType compute, Overflow overflow) noexcept:
    start_iterator(&storer.iterator, array, &array.dims)
    merge_axes(&storer.iterator)
    plan_conversion(
        &storer.conversion, &compute.format, &array.dtype.format, kNearestEven, overflow
    )
    storer.width = (compute.bits + 7) // 8
    storer.streaming = (
        storer.iterator.bits % 8 == 0
        and is_one_run(&storer.iterator)
        and count(&array.dims) * (storer.iterator.bits // 8) >= STREAM_FROM_BYTES
    )


cdef const void* load(
    const Loader* loader, int64_t start, int64_t n, void* to, bint in_place
) noexcept nogil:
    """Gives `to`, filled; or the array's own memory, if `in_place` and nothing is converted."""
    cdef TileBuffer tile
    cdef const void* found
    cdef int64_t done = 0, part
    if loader.conversion.length == 0:
        if in_place:
            return read(&loader.iterator, start, n, to)
        gather(&loader.iterator, start, n, to)
        return to
    while done < n:
        part = min(n - done, TILE)
        found = read(&loader.iterator, start + done, part, tile.bytes)
        convert(&loader.conversion, found, <uint8_t*>to + done * loader.width, part, NULL)
        done += part
    return to


cdef void store(
    const Storer* storer, int64_t start, int64_t n, const void* values
) noexcept nogil:
    cdef TileBuffer tile
    cdef const void* codes
    cdef void* place
    cdef int64_t done = 0, part
    while done < n:
        part = min(n - done, TILE)
        codes = <const uint8_t*>values + done * storer.width
        place = locate(&storer.iterator, start + done, part)
        if storer.conversion.length and place and not storer.streaming:
            convert(&storer.conversion, codes, place, part, NULL)
        else:
            if storer.conversion.length:
                convert(&storer.conversion, codes, tile.bytes, part, NULL)
                codes = tile.bytes
            if storer.streaming:
                place = address(&storer.iterator, start + done)
                stream(place, codes, part * (storer.iterator.bits >> 3))
            else:
                scatter(&storer.iterator, start + done, part, codes)
        done += part
