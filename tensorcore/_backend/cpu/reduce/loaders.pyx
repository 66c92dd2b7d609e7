"""Loads a reduction's values in the compute type, and stores its results."""

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from tensorcore._backend.cpu.cast.conversion cimport (
    TILE, TileBuffer, container_bytes, convert, plan_conversion,
)
from tensorcore._backend.cpu.elementwise.tiles cimport random_bits_from
from tensorcore._backend.cpu.iterator.strided cimport gather, position_of, read, scatter
from tensorcore._dtypes.format cimport kNative, kNearestEven, kRaise, kTowardZero


cdef void open_loader(
    Loader* loader, const StridedIterator* iterator, const Format* stored, const Format* cast,
    const Format* compute,
) noexcept:
    loader.iterator, loader.width = iterator, container_bytes(compute.bits)
    plan_conversion(&loader.cast, stored, cast, kTowardZero, kNative)
    plan_conversion(&loader.decode, cast, compute, kNearestEven, kNative)
    loader.converts = loader.cast.length or loader.decode.length


cdef void open_storer(
    Storer* storer, const StridedIterator* iterator, const Format* result, const Format* stored,
    const CastMode* cast_mode,
) noexcept:
    cdef bint raises = cast_mode.overflow == kRaise
    storer.iterator, storer.random_bits = iterator, &cast_mode.random_bits
    storer.width, storer.check.length = container_bytes(result.bits), 0
    if raises:
        plan_conversion(&storer.check, result, stored, cast_mode.rounding, kRaise)
    overflow = kNative if raises else cast_mode.overflow
    plan_conversion(&storer.encode, result, stored, cast_mode.rounding, overflow)


cdef void load_run(const Loader* loader, int64_t start, int64_t n, void* to) noexcept nogil:
    cdef TileBuffer stored, cast
    cdef const void* codes
    cdef int64_t chunk
    if not loader.converts:
        gather(loader.iterator, start, n, to)
        return
    while n > 0:
        chunk = min(n, TILE)
        codes = read(loader.iterator, start, chunk, stored.bytes)
        if loader.cast.length:
            convert(
                &loader.cast, codes, <void*>cast.bytes if loader.decode.length else to, chunk, NULL
            )
            codes = cast.bytes
        if loader.decode.length:
            convert(&loader.decode, codes, to, chunk, NULL)
        start, n, to = start + chunk, n - chunk, <uint8_t*>to + chunk * loader.width


cdef void store_run(
    const Storer* storer, int64_t start, int64_t n, const void* results, FirstOverflow* first
) noexcept nogil:
    cdef TileBuffer codes, words
    cdef uint32_t* random_bits = NULL
    cdef void* place
    cdef int64_t chunk, i
    if storer.encode.length == 0:
        scatter(storer.iterator, start, n, results)
        return
    while n > 0:
        chunk = min(n, TILE)
        if storer.encode.needs_random_bits:
            random_bits = random_bits_from(storer.random_bits, start, chunk, &words)
        if storer.check.length:
            convert(&storer.check, results, codes.bytes, chunk, random_bits)
            for i in range(chunk):
                if codes.bytes[i] and position_of(storer.iterator, start + i) < first.position:
                    first.position = position_of(storer.iterator, start + i)
                    memcpy(first.value, <const uint8_t*>results + i * storer.width, storer.width)
        place = locate(storer.iterator, start, chunk)
        convert(&storer.encode, results, place if place else <void*>codes.bytes, chunk, random_bits)
        if place == NULL:
            scatter(storer.iterator, start, chunk, codes.bytes)
        start, n, results = start + chunk, n - chunk, <const uint8_t*>results + chunk * storer.width
