# kernels: matmul/operands
"""Decodes any region of a matmul operand into K-groups of the compute type.

Each run (a contiguous row or column) is converted or looked up in its codebook, scaled by its
blocks, and given the operand rounding. int16x2 and int8x4 pass through float32, which holds them
exactly.
"""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from tensorcore._backend.cpu.cast.conversion cimport (
    TILE, Conversion, TileBuffer, convert, plan_conversion,
)
from tensorcore._backend.cpu.iterator.strided cimport (
    StridedIterator, gather, locate, merge_axes, read,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock
from tensorcore._dtypes.format cimport Format, kInteger, kNative, kNearestEven
from tensorcore._dtypes.registry cimport FLOAT32, FLOAT64, INT32, INT64


cdef extern from "kernels/matmul/operands/table.h" namespace "tc" nogil:
    ctypedef bint Bool "bool"
    ctypedef void (*Multiply)(void* values, int64_t n, double scale) noexcept nogil
    ctypedef void (*Move)(
        const uint8_t* source, int64_t source_stride, int64_t rows, int64_t columns, uint8_t* to,
        int64_t to_stride,
    ) noexcept nogil

    struct Rescaling:
        uint8_t* values
        int64_t stride, count, length, scale_stride, block, skipped
        const uint8_t* scales
        Scaling scaling
        const uint8_t* zeros_or_offsets

    ctypedef void (*Rescale)(const Rescaling* rescaling) noexcept nogil

    struct OperandKernels:
        void (*round_values)(float* values, int64_t n, OperandRounding rounding) noexcept nogil
        Multiply multiply[2]
        Rescale rescale[2]
        Rescale rescale_dense
        void (*look_up)(float* values, int64_t n, const float* codebook, int bits) noexcept nogil
        void (*join_along)(
            const float* source, int64_t n, int group, IntegerMap map, void* to
        ) noexcept nogil
        void (*join_across)(
            const float* source, int64_t stride, int64_t n, int group, IntegerMap map, void* to
        ) noexcept nogil
        Move transpose[2]
        Move copy_rows
        void (*deinterleave)(void* values, int64_t n, int size, int ways, Bool undo) noexcept nogil
        Bool (*has_headroom)(const float* values, int64_t n) noexcept nogil

    ctypedef void (*Decode)(
        const Codes* codes, const Runs* runs, uint8_t* to, int64_t to_stride
    ) noexcept nogil

    struct Decoder:
        Decode decode
        int overread

    struct Decoders:
        Decoder by_reader[1]

    const OperandKernels* operand_kernels(Isa isa)
    const Decoders* decoders(Isa isa)


cdef extern from *:
    void __builtin_prefetch(const void* address, int write, int locality) nogil


cdef const OperandKernels* kernels = operand_kernels(ISA)
cdef const Decoder* decoder = &decoders(ISA).by_reader[0]

cdef const Format* formats[4]
formats[<int>kF32], formats[<int>kF64] = &FLOAT32.format, &FLOAT64.format
formats[<int>kI32], formats[<int>kI64] = &INT32.format, &INT64.format

cdef Conversion widening
plan_conversion(&widening, &FLOAT32.format, &FLOAT64.format, kNearestEven, kNative)

cdef enum:
    PREFETCH_RUNS = 4


cdef const Format* format_of(ComputeType compute) noexcept nogil:
    """The format of one of the four accumulator types."""
    return formats[<int>compute]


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


cdef void scale_runs(const Matrix* matrix, int axis, Region region, Rows values) noexcept nogil:
    """Applies block scales to runs of at most TILE values, reading many runs' scales at once."""
    cdef const Operand* operand = matrix.operand
    cdef Runs runs = runs_of(matrix, axis, region)
    cdef TileBuffer tiles[2]
    cdef Rows scales = Rows(&tiles[0].bytes[0], 0), zeros = Rows(&tiles[1].bytes[0], 0)
    cdef int across = MN_AXIS + K_AXIS - axis
    cdef bint are_shared = has_blocks_along(operand, across)
    cdef int64_t shared = extent_of(operand, &operand.scales, across)
    cdef Rescaling work
    work.stride, work.length, work.block = values.stride, runs.length, block_along(operand, axis)
    work.scaling, work.scales, work.zeros_or_offsets = operand.scaling, scales.data, zeros.data
    work.skipped = (region.k if axis == K_AXIS else region.mn) % work.block
    cdef int64_t first = region.mn if axis == K_AXIS else region.k
    cdef int64_t run = 0, most = TILE // divide_up(work.skipped + work.length, work.block)
    cdef Region part
    while run < runs.count:
        if are_shared:
            most = shared - (first + run) % shared
        work.count = min(most, runs.count - run)
        part = from_run(region, axis, run, 1 if are_shared else work.count)
        read_blocks(matrix, &operand.scales, axis, part, &scales)
        if operand.zeros.data:
            read_blocks(matrix, &operand.zeros, axis, part, &zeros)
        work.values = rows_at(values, run, 0).data
        work.scale_stride = 0 if are_shared else scales.stride
        kernels.rescale[operand.scaled_in == kF64](&work)
        run += work.count


cdef inline int64_t decode_runs(
    const Operand* operand, int reader, int axis, Runs runs, Rows to
) noexcept nogil:
    """Returns how many runs were decoded: the reader stops short of the end of the storage."""
    cdef const Plane* plane = &operand.codes
    cdef Codes codes = codes_of(operand)
    if reader == NO_READER or decoder[reader].decode == NULL:
        return 0
    cdef int64_t stride = plane.strides[axis]
    cdef int slack = decoder[reader].overread
    if not has_whole_blocks(plane, runs.position, stride, runs.length, slack):
        return 0
    while not has_whole_blocks(
        plane, runs.position + (runs.count - 1) * runs.stride, stride, runs.length, slack
    ):
        runs.count -= 1
    decoder[reader].decode(&codes, &runs, to.data, to.stride)
    cdef int64_t run
    if operand.codebook and reader != kNibbleReader and reader != kCodebookReader:
        for run in range(runs.count):
            look_up(operand, rows_at(to, run, 0).data, runs.length)
    return runs.count


cdef inline void look_up(const Operand* operand, void* codes, int64_t n) noexcept nogil:
    kernels.look_up(<float*>codes, n, operand.codebook, operand.codes.format.bits)


cdef void read_run(
    const Matrix* matrix, int axis, int64_t mn, int64_t start, int64_t n, void* to
) noexcept nogil:
    """Decodes at most TILE values: to float32, if the compute type is int16x2 or int8x4."""
    cdef const Operand* operand = matrix.operand
    cdef const Plane* codes = &operand.codes
    cdef Region region = Region(mn, n, start, 1) if axis == MN_AXIS else Region(mn, 1, start, n)
    cdef Runs run = runs_of(matrix, axis, region)
    cdef TileBuffer narrow
    cdef bint widens = operand.compute == kF64 and operand.scaled_in == kF32
    cdef Rows values = Rows(<uint8_t*>(<void*>narrow.bytes if widens else to), 0)
    if not decode_runs(operand, operand.value_reader, axis, run, values):
        read_plane(codes, run.position, codes.strides[axis], n, values.data)
        if operand.codebook:
            look_up(operand, values.data, n)
    if operand.scales.data:
        scale_runs(matrix, axis, region, values)
    if widens:
        convert(&widening, values.data, to, n, NULL)
    round_and_negate(matrix, to, n)


cdef inline void round_and_negate(const Matrix* matrix, void* values, int64_t n) noexcept nogil:
    if matrix.rounding != kUnrounded:
        kernels.round_values(<float*>values, n, matrix.rounding)
    if matrix.negated:
        multiply(values, n, group_bytes(matrix.operand.compute), -1)


cdef void read_along_k(
    const Matrix* matrix, int64_t mn, int64_t start, int64_t k_size, uint8_t* to
) noexcept nogil:
    cdef const Operand* operand = matrix.operand
    cdef int group = group_size(operand.compute), size = group_bytes(operand.compute) // group
    cdef TileBuffer tile
    cdef float* values = <float*>tile.bytes
    cdef int64_t n, done = 0
    while done < k_size:
        n = min(<int64_t>TILE, k_size - done)
        if group == 1:
            read_run(matrix, K_AXIS, mn, start + done, n, to + done * size)
        else:
            read_run(matrix, K_AXIS, mn, start + done, n, values)
            memset(values + n, 0, 4 * sizeof(float))
            kernels.join_along(values, n, group, operand.integers, to + done * size)
        done += n


cdef void read_along_mn(
    const Matrix* matrix, int64_t mn, int64_t mn_size, int64_t start, int64_t k_size, uint8_t* to
) noexcept nogil:
    """One K-group for each of `mn_size` rows or columns. `k_size` values remain along K."""
    cdef const Operand* operand = matrix.operand
    cdef int part, group = group_size(operand.compute), size = group_bytes(operand.compute)
    cdef TileBuffer tiles[4]
    cdef int64_t n, done = 0
    while done < mn_size:
        n = min(<int64_t>TILE, mn_size - done)
        if group == 1:
            read_run(matrix, MN_AXIS, mn + done, start, n, to + done * size)
        else:
            for part in range(group):
                if part < k_size:
                    read_run(matrix, MN_AXIS, mn + done, start + part, n, tiles[part].bytes)
                else:
                    memset(tiles[part].bytes, 0, n * sizeof(float))
            kernels.join_across(
                <float*>tiles[0].bytes, sizeof(TileBuffer), n, group, operand.integers,
                to + done * size,
            )
        done += n


cdef inline void prefetch_run(const Runs* runs, int64_t run, int bits) noexcept nogil:
    """Short runs end before the hardware prefetcher has started."""
    cdef const uint8_t* at = runs.data + (runs.position + run * runs.stride >> 3)
    cdef const uint8_t* end = at + min(runs.length * bits >> 3, 1024)
    while at <= end:
        __builtin_prefetch(at, 0, 2)
        at += 64


cdef Runs runs_of(const Matrix* matrix, int run_axis, Region region) noexcept nogil:
    cdef const Plane* codes = &matrix.operand.codes
    cdef int64_t position = (
        matrix.codes + region.mn * codes.strides[MN_AXIS] + region.k * codes.strides[K_AXIS]
    )
    if run_axis == K_AXIS:
        return Runs(codes.data, position, codes.strides[MN_AXIS], region.mn_size, region.k_size)
    return Runs(codes.data, position, codes.strides[K_AXIS], region.k_size, region.mn_size)


cdef inline Region from_run(Region region, int axis, int64_t first, int64_t runs) noexcept nogil:
    if axis == K_AXIS:
        return Region(region.mn + first, runs, region.k, region.k_size)
    return Region(region.mn, region.mn_size, region.k + first, runs)


cdef int64_t read_by_reader(
    const Matrix* matrix, int axis, Region region, Rows room
) noexcept nogil:
    """Decodes with the operand's vector reader, if it can. Returns how many runs that covered."""
    cdef const Operand* operand = matrix.operand
    cdef Runs runs = runs_of(matrix, axis, region)
    if axis == MN_AXIS and group_size(operand.compute) > 1:
        return 0
    if operand.scales.data and runs.length > TILE:
        return 0
    cdef int64_t run, done = decode_runs(operand, operand.reader, axis, runs, room)
    if operand.scales.data and done:
        scale_runs(matrix, axis, from_run(region, axis, 0, done), room)
    for run in range(done if matrix.rounding != kUnrounded or matrix.negated else 0):
        round_and_negate(matrix, rows_at(room, run, 0).data, runs.length)
    return done


cdef Rows read_k_groups(
    const Matrix* matrix, int run_axis, Region region, Rows room, bint must_copy
) noexcept nogil:
    """A row of K-groups for each run: in place if they need no decoding, else in `room`.

    A row of `room` must hold a multiple of kBlock values. The last K-group is padded with zeros.
    """
    cdef const Operand* operand = matrix.operand
    cdef int group = group_size(operand.compute), bits = operand.codes.format.bits
    cdef Runs runs = runs_of(matrix, run_axis, region)
    cdef Rows source = Rows(operand.codes.data + (runs.position >> 3), runs.stride >> 3)
    cdef bint is_decoded = is_as_stored(matrix) or (
        operand.reader == kShortToInt16x2 and run_axis == K_AXIS and runs.length % 2 == 0
    )
    if is_decoded and operand.codes.strides[run_axis] == bits:
        if not must_copy:
            return source
        kernels.copy_rows(
            source.data, source.stride, runs.count, runs.length * bits // 8, room.data, room.stride
        )
        return room
    cdef int64_t run, done = read_by_reader(matrix, run_axis, region, room)
    if run_axis == K_AXIS:
        for run in range(done, runs.count):
            prefetch_run(&runs, run + PREFETCH_RUNS, bits)
            read_along_k(
                matrix, region.mn + run, region.k, runs.length, rows_at(room, run, 0).data
            )
        return room
    for run in range(done, divide_up(runs.count, group)):
        prefetch_run(&runs, (run + PREFETCH_RUNS) * group, bits)
        read_along_mn(
            matrix, region.mn, runs.length, region.k + run * group, runs.count - run * group,
            rows_at(room, run, 0).data,
        )
    return room


cdef inline bint is_as_stored(const Matrix* matrix) noexcept nogil:
    return not (
        matrix.operand.codes.conversion.length
        or matrix.operand.scales.data
        or matrix.rounding != kUnrounded
        or matrix.negated
    )


cdef void read_blocks(
    const Matrix* matrix, const Plane* plane, int run_axis, Region region, Rows* room
) noexcept nogil:
    """Decodes the scales, zero points or offsets of each run's blocks into a row of `room`.

    They are multiplied by their super-scales, and scales by the tensor scale. Sets the stride of
    `room`, which must have space for kBlock more values.
    """
    cdef const Operand* operand = matrix.operand
    cdef bint are_scales = plane == &operand.scales
    cdef const Plane* supers = &operand.super_scales if are_scales else &operand.super_offsets
    cdef int64_t position = matrix.scales if are_scales else matrix.zeros
    cdef int64_t block = block_along(operand, run_axis)
    cdef int size = group_bytes(operand.scaled_in)
    cdef int64_t n = read_entries(operand, plane, position, run_axis, region, block, room)
    if supers.data:
        position = matrix.super_scales if are_scales else matrix.super_offsets
        apply_super_scales(operand, supers, position, run_axis, region, room[0])
    if are_scales and operand.tensor_scale != 1:
        multiply(room.data, n, size, operand.tensor_scale)


cdef void apply_super_scales(
    const Operand* operand, const Plane* plane, int64_t position, int axis, Region region,
    Rows blocks,
) noexcept nogil:
    cdef int64_t block = block_along(operand, axis)
    cdef int64_t super_block = operand.super_block if operand.blocked_axis == axis else block
    cdef TileBuffer tile
    cdef Rows supers = Rows(&tile.bytes[0], 0)
    cdef Rescaling work
    work.stride, work.length = blocks.stride, blocks.stride // sizeof(float)
    work.scales, work.block = supers.data, super_block // block
    work.skipped = (region.k if axis == K_AXIS else region.mn) % super_block // block
    cdef int64_t run = 0, runs = region.mn_size if axis == K_AXIS else region.k_size
    cdef int64_t most = TILE // divide_up(work.skipped + work.length, work.block)
    cdef Region part
    while run < runs:
        work.count = min(most, runs - run)
        part = from_run(region, axis, run, work.count)
        read_entries(operand, plane, position, axis, part, super_block, &supers)
        work.values, work.scale_stride = rows_at(blocks, run, 0).data, supers.stride
        kernels.rescale_dense(&work)
        run += work.count


cdef int64_t read_entries(
    const Operand* operand, const Plane* plane, int64_t position, int axis, Region region,
    int64_t block, Rows* room,
) noexcept nogil:
    """Fills a row of `room` for each run, with one entry for `block` values. Returns how many."""
    cdef int across = MN_AXIS + K_AXIS - axis, size = group_bytes(operand.scaled_in)
    cdef bint along_k = axis == K_AXIS
    cdef int64_t first = region.k if along_k else region.mn
    cdef int64_t first_run = region.mn if along_k else region.k
    cdef int64_t run = 0, runs = region.mn_size if along_k else region.k_size
    cdef int64_t length = region.k_size if along_k else region.mn_size
    cdef int64_t n = divide_up(first % block + length, block)
    cdef int64_t shared = extent_of(operand, plane, across)
    cdef Runs entries = Runs(plane.data, 0, plane.strides[across] if shared == 1 else 0, runs, n)
    position += first // block * plane.strides[axis]
    room.stride = n * size
    while run < runs:
        entries.position = position + (first_run + run) // shared * plane.strides[across]
        if shared > 1:
            entries.count = min(runs - run, shared - (first_run + run) % shared)
        decode_entries(plane, entries, plane.strides[axis], rows_at(room[0], run, 0), size)
        run += entries.count
    return runs * n


cdef inline void decode_entries(
    const Plane* plane, Runs entries, int64_t stride, Rows to, int size
) noexcept nogil:
    """`stride` is the one within a run. The rows of `to` have no padding."""
    if entries.stride == entries.length * stride:
        entries.length *= entries.count
        entries.count = 1
    cdef int bits = plane.format.bits
    cdef int64_t last = entries.position + max(0, (entries.count - 1) * entries.stride)
    cdef const Decoder* reader = &decoder[kByteReader if bits == 8 else kIntegerCodes]
    cdef Codes codes = Codes(plane.format, NULL, 0)
    cdef bint is_small_integer = plane.format.kind == kInteger and bits <= 8
    if is_small_integer and size == 4 and reader.decode and entries.length >= 8:
        if has_whole_blocks(plane, last, stride, entries.length, reader.overread):
            reader.decode(&codes, &entries, to.data, to.stride)
            return
    cdef StridedIterator iterator
    iterator.data, iterator.offset, iterator.bits = plane.data, entries.position, bits
    iterator.dims.ndim, iterator.dims.sizes[0] = 2, entries.count
    iterator.dims.sizes[1] = entries.length
    iterator.strides[0], iterator.strides[1] = entries.stride, stride
    merge_axes(&iterator)
    read_iterator(plane, &iterator, 0, entries.count * entries.length, to.data, size)


cdef void read_iterator(
    const Plane* plane, const StridedIterator* iterator, int64_t start, int64_t n, uint8_t* to,
    int size,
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
    """Reads an unscaled operand through a strided iterator. kBlock more values may be read."""
    cdef const void* found = locate(iterator, start, round_up(n + 16, kBlock))
    if found and is_as_stored(matrix):
        return found
    cdef int size = group_bytes(matrix.operand.compute)
    read_iterator(&matrix.operand.codes, iterator, start, n, <uint8_t*>room, size)
    round_and_negate(matrix, room, n)
    return room


cdef void transpose(Rows source, int64_t rows, int64_t columns, int size, Rows to) noexcept nogil:
    kernels.transpose[size == 8](source.data, source.stride, rows, columns, to.data, to.stride)


cdef void deinterleave(void* values, int64_t n, int size, int ways, bint undo) noexcept nogil:
    kernels.deinterleave(values, n, size, ways, undo)


cdef bint have_headroom(Rows rows, Region region) noexcept nogil:
    cdef int64_t row
    for row in range(region.mn_size):
        if not kernels.has_headroom(<float*>rows_at(rows, row, 0).data, region.k_size):
            return False
    return True


cdef void multiply(void* values, int64_t n, int size, double scale) noexcept nogil:
    """Scales floats of `size` bytes in place, with n rounded up to kBlock."""
    kernels.multiply[size == 8](values, n, scale)
