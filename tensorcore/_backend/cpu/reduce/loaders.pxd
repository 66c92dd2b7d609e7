# How a reduction's values reach its kernels, and how their results reach the output.

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

from tensorcore._core.counters cimport RandomBits
from tensorcore._backend.cpu.cast.conversion cimport (
    TILE, Conversion, TileBuffer, container_bytes, convert, plan_conversion,
)
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.elementwise.tiles cimport random_bits_from
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator, gather, locate, position_of, read, scatter
from tensorcore._dtypes.format cimport Format, kNative, kNearestEven, kRaise, kTowardZero


cdef struct Reader:
    const StridedIterator* iterator
    Conversion cast
    Conversion decode
    bint converts  # whether either has a step
    int width  # of the kernel's values, in bytes


cdef struct Writer:
    const StridedIterator* iterator
    Conversion check
    Conversion encode
    const RandomBits* random_bits
    int width


# The first result that does not fit under kRaise.
cdef struct Overflowed:
    int64_t position  # in the storage, in bits
    uint8_t value[8]


cdef inline void open_reader(
    Reader* reader, const StridedIterator* iterator, const Format* stored, const Format* cast,
    const Format* carrier,
) noexcept:
    reader.iterator, reader.width = iterator, container_bytes(carrier.bits)
    plan_conversion(&reader.cast, stored, cast, kTowardZero, kNative)
    plan_conversion(&reader.decode, cast, carrier, kNearestEven, kNative)
    reader.converts = reader.cast.length or reader.decode.length


cdef inline void open_writer(
    Writer* writer, const StridedIterator* iterator, const Format* result, const Format* stored,
    const CastMode* how,
) noexcept:
    cdef bint raises = how.overflow == kRaise
    writer.iterator, writer.random_bits, writer.width = iterator, &how.random_bits, container_bytes(result.bits)
    writer.check.length = 0
    if raises:
        plan_conversion(&writer.check, result, stored, how.rounding, kRaise)
    plan_conversion(
        &writer.encode, result, stored, how.rounding, kNative if raises else how.overflow
    )


cdef inline void read_run(const Reader* reader, int64_t start, int64_t n, void* to) noexcept nogil:
    cdef TileBuffer stored, cast
    cdef const void* codes
    cdef int64_t piece
    if not reader.converts:
        gather(reader.iterator, start, n, to)
        return
    while n > 0:
        piece = min(n, TILE)
        codes = read(reader.iterator, start, piece, stored.bytes)
        if reader.cast.length:
            convert(
                &reader.cast, codes, <void*>cast.bytes if reader.decode.length else to, piece, NULL
            )
            codes = cast.bytes
        if reader.decode.length:
            convert(&reader.decode, codes, to, piece, NULL)
        start, n, to = start + piece, n - piece, <uint8_t*>to + piece * reader.width


cdef inline uint8_t* place_for(const Writer* writer, int64_t start, int64_t n) noexcept nogil:
    """Where a kernel can put these results itself, or NULL if they need `write_run`."""
    return <uint8_t*>(NULL if writer.encode.length else locate(writer.iterator, start, n))


cdef inline void write_run(
    const Writer* writer, int64_t start, int64_t n, const void* results, Overflowed* overflowed
) noexcept nogil:
    cdef TileBuffer codes, words
    cdef uint32_t* random_bits = NULL
    cdef void* place
    cdef int64_t piece, i
    if writer.encode.length == 0:
        scatter(writer.iterator, start, n, results)
        return
    while n > 0:
        piece = min(n, TILE)
        if writer.encode.needs_random_bits:
            random_bits = random_bits_from(writer.random_bits, start, piece, &words)
        if writer.check.length:
            convert(&writer.check, results, codes.bytes, piece, random_bits)
            for i in range(piece):
                if codes.bytes[i] and position_of(writer.iterator, start + i) < overflowed.position:
                    overflowed.position = position_of(writer.iterator, start + i)
                    memcpy(overflowed.value, <const uint8_t*>results + i * writer.width, writer.width)
        place = locate(writer.iterator, start, piece)
        convert(&writer.encode, results, place if place else <void*>codes.bytes, piece, random_bits)
        if place == NULL:
            scatter(writer.iterator, start, piece, codes.bytes)
        start, n, results = start + piece, n - piece, <const uint8_t*>results + piece * writer.width
