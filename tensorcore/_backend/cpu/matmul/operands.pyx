# kernels: matmul/operands
"""Reads any region of a product's factor as the words that a kernel multiplies.

Reading goes run by run: codes are converted, block scales applied, and the precision's portion
kept. Pairs and quads pass through float32, which holds them exactly.
"""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from tensorcore._backend.cpu.cast.conversion cimport TILE, TileBuffer, convert
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator, gather, locate, merge_axes, read
from tensorcore._dtypes.format cimport Format
from tensorcore._dtypes.registry cimport FLOAT32, FLOAT64, INT32, INT64


cdef extern from "kernels/matmul/operands/table.h" namespace "tc" nogil:
    ctypedef void (*Multiply)(void* values, int64_t n, double factor) noexcept nogil
    ctypedef void (*Move)(
        const uint8_t* source, int64_t source_stride, int64_t rows, int64_t columns, uint8_t* to,
        int64_t to_stride,
    ) noexcept nogil

    struct Rescaling:
        uint8_t* values
        int64_t stride
        int64_t count
        int64_t length
        const uint8_t* scales
        const uint8_t* zeros
        int64_t scale_stride
        int64_t block
        int64_t skipped

    ctypedef void (*Rescale)(const Rescaling* rescaling) noexcept nogil

    struct FactorKernels:
        void (*keep)(float* values, int64_t n, Portion portion) noexcept nogil
        Multiply multiply[2]
        Rescale rescale[2]
        void (*join_along)(
            const float* source, int64_t n, int group, IntegerMap map, void* to
        ) noexcept nogil
        void (*join_across)(
            const float* source, int64_t stride, int64_t n, int group, IntegerMap map, void* to
        ) noexcept nogil
        Move transpose[2]
        Move copy_rows

    ctypedef void (*Decode)(
        const Codes* codes, const Runs* runs, uint8_t* to, int64_t to_stride
    ) noexcept nogil

    struct Decoders:
        Decode by_reader[1]

    const FactorKernels* factor_kernels(Isa isa)
    const Decoders* decoders(Isa isa)


cdef extern from *:
    void __builtin_prefetch(const void* address, int write, int locality) nogil


cdef const FactorKernels* kernels = factor_kernels(ISA)
cdef const Decode* decode = &decoders(ISA).by_reader[0]

cdef const Format* formats[4]
formats[<int>kF32], formats[<int>kF64] = &FLOAT32.format, &FLOAT64.format
formats[<int>kI32], formats[<int>kI64] = &INT32.format, &INT64.format

cdef enum:
    PREFETCH_RUNS = 4


cdef const Format* format_of(Carrier carrier) noexcept nogil:
    """For one of the four types of sums."""
    return formats[<int>carrier]


cdef inline bint has_whole_blocks(
    const Plane* plane, int64_t position, int64_t stride, int64_t n, int slack
) noexcept nogil:
    """Whether a kernel may read this run, the rest of its last block, and `slack` bytes more."""
    cdef int bits = plane.format.bits
    return stride == bits and position + round_up(n, kBlock) * bits + 8 * slack <= plane.end


cdef void read_plane(
    const Plane* plane, int64_t position, int64_t stride, int64_t n, void* to
) noexcept nogil:
    """At most a tile of values."""
    cdef TileBuffer codes
    cdef const void* source = plane.data + (position >> 3)
    cdef StridedIterator iterator
    if not (
        plane.conversion.length
        and not plane.format.bits & 7
        and has_whole_blocks(plane, position, stride, n, 0)
    ):
        iterator.data, iterator.offset, iterator.bits = plane.data, position, plane.format.bits
        iterator.dims.ndim, iterator.dims.sizes[0], iterator.strides[0] = 1, n, stride
        gather(&iterator, 0, n, <void*>codes.bytes if plane.conversion.length else to)
        source = codes.bytes
    if plane.conversion.length:
        convert(&plane.conversion, source, to, n, NULL)


cdef inline int64_t block_position(
    const Matrix* matrix, const Plane* plane, int64_t line, int64_t start
) noexcept nogil:
    cdef const Factor* factor = matrix.factor
    if factor.blocked_axis == LINE:
        line //= factor.block
    elif factor.blocked_axis == DEPTH:
        start //= factor.block
    return (
        (matrix.scales if plane == &factor.scales else matrix.zeros)
        + line * plane.strides[LINE]
        + start * plane.strides[DEPTH]
    )


cdef void scale_runs(const Matrix* matrix, int axis, Region region, Rows values) noexcept nogil:
    """Runs of at most a tile. The scales of many are read at once, or shared."""
    cdef const Factor* factor = matrix.factor
    cdef Runs runs = runs_of(matrix, axis, region)
    cdef TileBuffer tiles[2]
    cdef Rows scales = Rows(&tiles[0].bytes[0], 0), zeros = Rows(&tiles[1].bytes[0], 0)
    cdef bint are_shared = factor.blocked_axis == LINE + DEPTH - axis
    cdef Rescaling work
    work.stride, work.length, work.block = values.stride, runs.length, block_along(factor, axis)
    work.scales, work.zeros = scales.data, zeros.data if factor.zeros.data else NULL
    work.skipped = (region.start if axis == DEPTH else region.line) % work.block
    cdef int64_t first = region.line if axis == DEPTH else region.start
    cdef int64_t run = 0, most = TILE // divide_up(work.skipped + work.length, work.block)
    cdef Region part
    while run < runs.count:
        if are_shared:
            most = factor.block - (first + run) % factor.block
        work.count = min(most, runs.count - run)
        part = from_run(region, axis, run, 1 if are_shared else work.count)
        read_blocks(matrix, &factor.scales, axis, part, &scales)
        if work.zeros:
            read_blocks(matrix, &factor.zeros, axis, part, &zeros)
        work.values = rows_at(values, run, 0).data
        work.scale_stride = 0 if are_shared else scales.stride
        kernels.rescale[factor.carrier == kF64](&work)
        run += work.count


cdef inline int64_t decode_runs(
    const Factor* factor, int reader, int axis, Runs runs, Rows to
) noexcept nogil:
    """How many of the first runs the reader could decode. The end of the storage may stop it."""
    cdef const Plane* plane = &factor.codes
    cdef Codes codes = codes_of(factor)
    if reader == NO_READER or decode[reader] == NULL:
        return 0
    cdef int64_t stride = plane.strides[axis]
    cdef int slack = kPackedSlack if reader >= kIntegerCodes or plane.format.bits < 8 else 0
    if not has_whole_blocks(plane, runs.position, stride, runs.length, slack):
        return 0
    while not has_whole_blocks(
        plane, runs.position + (runs.count - 1) * runs.stride, stride, runs.length, slack
    ):
        runs.count -= 1
    decode[reader](&codes, &runs, to.data, to.stride)
    return runs.count


cdef void read_run(
    const Matrix* matrix, int axis, int64_t line, int64_t start, int64_t n, void* to
) noexcept nogil:
    """At most a tile of values, as float32 if they are to become pairs or quads."""
    cdef const Factor* factor = matrix.factor
    cdef const Plane* codes = &factor.codes
    cdef Region region = Region(line, n, start, 1) if axis == LINE else Region(line, 1, start, n)
    cdef Runs run = runs_of(matrix, axis, region)
    if not decode_runs(factor, factor.value_reader, axis, run, Rows(<uint8_t*>to, 0)):
        read_plane(codes, run.position, codes.strides[axis], n, to)
    if factor.scales.data:
        scale_runs(matrix, axis, region, Rows(<uint8_t*>to, 0))
    keep_portion(matrix, to, n)


cdef inline void keep_portion(const Matrix* matrix, void* values, int64_t n) noexcept nogil:
    if matrix.portion != kWhole:
        kernels.keep(<float*>values, n, matrix.portion)
    if matrix.negated:
        multiply(values, n, word_bytes(matrix.factor.carrier), -1)


cdef void read_along_depth(
    const Matrix* matrix, int64_t line, int64_t start, int64_t depth, uint8_t* to
) noexcept nogil:
    cdef const Factor* factor = matrix.factor
    cdef int group = word_values(factor.carrier), size = word_bytes(factor.carrier) // group
    cdef TileBuffer tile
    cdef float* values = <float*>tile.bytes
    cdef int64_t n, done = 0
    while done < depth:
        n = min(<int64_t>TILE, depth - done)
        if group == 1:
            read_run(matrix, DEPTH, line, start + done, n, to + done * size)
        else:
            read_run(matrix, DEPTH, line, start + done, n, values)
            memset(values + n, 0, 4 * sizeof(float))
            kernels.join_along(values, n, group, factor.integers, to + done * size)
        done += n


cdef void read_across_lines(
    const Matrix* matrix, int64_t line, int64_t lines, int64_t start, int64_t depth, uint8_t* to
) noexcept nogil:
    """One word of each line. `depth` is how many values are left to put in it."""
    cdef const Factor* factor = matrix.factor
    cdef int part, group = word_values(factor.carrier), size = word_bytes(factor.carrier)
    cdef TileBuffer tiles[4]
    cdef int64_t n, done = 0
    while done < lines:
        n = min(<int64_t>TILE, lines - done)
        if group == 1:
            read_run(matrix, LINE, line + done, start, n, to + done * size)
        else:
            for part in range(group):
                if part < depth:
                    read_run(matrix, LINE, line + done, start + part, n, tiles[part].bytes)
                else:
                    memset(tiles[part].bytes, 0, n * sizeof(float))
            kernels.join_across(
                <float*>tiles[0].bytes, sizeof(TileBuffer), n, group, factor.integers,
                to + done * size,
            )
        done += n


cdef inline void prefetch_run(const Runs* runs, int64_t run, int bits) noexcept nogil:
    """Short runs end before the processor's own prefetching has started."""
    cdef const uint8_t* at = runs.data + (runs.position + run * runs.stride >> 3)
    cdef const uint8_t* end = at + min(runs.length * bits >> 3, 1024)
    while at <= end:
        __builtin_prefetch(at, 0, 2)
        at += 64


cdef Runs runs_of(const Matrix* matrix, int run_axis, Region region) noexcept nogil:
    cdef const Plane* codes = &matrix.factor.codes
    cdef int64_t position = (
        matrix.codes + region.line * codes.strides[LINE] + region.start * codes.strides[DEPTH]
    )
    if run_axis == DEPTH:
        return Runs(codes.data, position, codes.strides[LINE], region.lines, region.depth)
    return Runs(codes.data, position, codes.strides[DEPTH], region.depth, region.lines)


cdef inline Region from_run(Region region, int axis, int64_t first, int64_t runs) noexcept nogil:
    if axis == DEPTH:
        return Region(region.line + first, runs, region.start, region.depth)
    return Region(region.line, region.lines, region.start + first, runs)


cdef int64_t read_by_reader(
    const Matrix* matrix, int axis, Region region, Rows room
) noexcept nogil:
    """How many of the first runs a reader has dealt with."""
    cdef const Factor* factor = matrix.factor
    cdef Runs runs = runs_of(matrix, axis, region)
    if axis == LINE and word_values(factor.carrier) > 1:
        return 0
    if factor.scales.data and runs.length > TILE:
        return 0
    cdef int64_t run, done = decode_runs(factor, factor.reader, axis, runs, room)
    if factor.scales.data and done:
        scale_runs(matrix, axis, from_run(region, axis, 0, done), room)
    for run in range(done if matrix.portion != kWhole or matrix.negated else 0):
        keep_portion(matrix, rows_at(room, run, 0).data, runs.length)
    return done


cdef Rows read_words(
    const Matrix* matrix, int run_axis, Region region, Rows room, bint must_copy
) noexcept nogil:
    """A row of words for each run: in place if they are there to use, else in `room`.

    A row of `room` must hold whole blocks. Missing values in a last word are zero.
    """
    cdef const Factor* factor = matrix.factor
    cdef int group = word_values(factor.carrier), bits = factor.codes.format.bits
    cdef Runs runs = runs_of(matrix, run_axis, region)
    cdef Rows source = Rows(factor.codes.data + (runs.position >> 3), runs.stride >> 3)
    cdef bint are_words = is_as_stored(matrix) or (
        factor.reader == kShortPairReader and run_axis == DEPTH and runs.length % 2 == 0
    )
    if are_words and factor.codes.strides[run_axis] == bits:
        if not must_copy:
            return source
        kernels.copy_rows(
            source.data, source.stride, runs.count, runs.length * bits // 8, room.data, room.stride
        )
        return room
    cdef int64_t run, done = read_by_reader(matrix, run_axis, region, room)
    if run_axis == DEPTH:
        for run in range(done, runs.count):
            prefetch_run(&runs, run + PREFETCH_RUNS, bits)
            read_along_depth(
                matrix, region.line + run, region.start, runs.length, rows_at(room, run, 0).data
            )
        return room
    for run in range(done, divide_up(runs.count, group)):
        prefetch_run(&runs, (run + PREFETCH_RUNS) * group, bits)
        read_across_lines(
            matrix, region.line, runs.length, region.start + run * group, runs.count - run * group,
            rows_at(room, run, 0).data,
        )
    return room


cdef inline bint is_as_stored(const Matrix* matrix) noexcept nogil:
    return not (
        matrix.factor.codes.conversion.length
        or matrix.factor.scales.data
        or matrix.portion != kWhole
        or matrix.negated
    )


cdef void read_blocks(
    const Matrix* matrix, const Plane* plane, int run_axis, Region region, Rows* room
) noexcept nogil:
    """A row for each run, of the scales or zero points of its blocks, as the carrier's floats.

    Scales come multiplied by the tensor scale. Sets the stride of `room`, which must hold a block
    of values more than these.
    """
    cdef const Factor* factor = matrix.factor
    cdef bint along_depth = run_axis == DEPTH
    cdef int64_t first = region.start if along_depth else region.line
    cdef int64_t length = region.depth if along_depth else region.lines
    cdef int64_t block = block_along(factor, run_axis)
    cdef int size = word_bytes(factor.carrier)
    cdef StridedIterator iterator
    iterator.data, iterator.bits, iterator.dims.ndim = plane.data, plane.format.bits, 2
    iterator.offset = block_position(matrix, plane, region.line, region.start)
    iterator.dims.sizes[0] = region.lines if along_depth else region.depth
    iterator.dims.sizes[1] = divide_up(first % block + length, block)
    iterator.strides[0] = plane.strides[LINE + DEPTH - run_axis]
    iterator.strides[1] = plane.strides[run_axis]
    room.stride = iterator.dims.sizes[1] * size
    cdef int64_t n = iterator.dims.sizes[0] * iterator.dims.sizes[1]
    merge_axes(&iterator)
    read_iterator(plane, &iterator, 0, n, room.data, size)
    if plane == &factor.scales and factor.tensor_scale != 1:
        multiply(room.data, n, size, factor.tensor_scale)


cdef void read_iterator(
    const Plane* plane, const StridedIterator* iterator, int64_t start, int64_t n, uint8_t* to, int size
) noexcept nogil:
    if not plane.conversion.length:
        gather(iterator, start, n, to)
        return
    cdef TileBuffer tile
    cdef int64_t count
    while n > 0:
        count = min(<int64_t>TILE, n)
        convert(&plane.conversion, read(iterator, start, count, tile.bytes), to, count, NULL)
        start, n, to = start + count, n - count, to + count * size


cdef const void* read_dense(
    const Matrix* matrix, const StridedIterator* iterator, int64_t start, int64_t n, void* room
) noexcept nogil:
    """Values of a walk over a factor without scales. A block after them may be read too."""
    cdef const void* found = locate(iterator, start, round_up(n + 16, kBlock))
    if found and is_as_stored(matrix):
        return found
    cdef int size = word_bytes(matrix.factor.carrier)
    read_iterator(&matrix.factor.codes, iterator, start, n, <uint8_t*>room, size)
    keep_portion(matrix, room, n)
    return room


cdef void transpose(Rows source, int64_t rows, int64_t columns, int size, Rows to) noexcept nogil:
    kernels.transpose[size == 8](source.data, source.stride, rows, columns, to.data, to.stride)


cdef void multiply(void* values, int64_t n, int size, double factor) noexcept nogil:
    """Whole blocks of floats of this size, in place."""
    kernels.multiply[size == 8](values, n, factor)
