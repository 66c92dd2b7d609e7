# kernels: elementwise/tiles
"""The loop under casts, elementwise operations and samplers: one tile of values at a time."""

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t
from libc.string cimport memchr, memcpy, memmove

from tensorcore._backend.cpu.cast.conversion cimport (
    TILE, Conversion, TileBuffer, container_bytes, convert, plan_conversion,
)
from tensorcore._backend.cpu.iterator.axis_order cimport (
    crossing_axis, regroup_as_bytes, restrict, sort_axes, split_axis,
)
from tensorcore._backend.cpu.iterator.loaders cimport address, is_one_run
from tensorcore._backend.cpu.iterator.strided cimport (
    STREAM_FROM_BYTES, StridedIterator, finish_streaming, gather, locate, merge_axes, read, scatter,
    scatter_past_caches, start_iterator,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kBlock, kMaxThreads, run_briefly, run_chunks
from tensorcore._core.array cimport Array, count
from tensorcore._core.counters cimport RandomBits
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport kNative, kNearestEven, kRaise

from tensorcore._backend.overflow import Overflowed


cdef extern from "kernels/elementwise/tiles/table.h" namespace "tc" nogil:
    struct CodeTable:
        int bits
        int width
        uint8_t entries[512]

    struct TileKernels:
        void (*fill_random_bits)(
            const RandomBits* random_bits, int64_t start, int64_t n, uint32_t* words
        ) noexcept nogil
        int (*prepare_table)(CodeTable* table) noexcept nogil
        void (*look_up)(
            const CodeTable* table, const uint8_t* codes, uint8_t* to, int64_t n
        ) noexcept nogil
        void (*pair_codes)(
            const uint8_t* low, const uint8_t* high, int bits, uint8_t* to, int64_t n
        ) noexcept nogil

    const TileKernels* tile_kernels(Isa isa)


cdef const TileKernels* kernels = tile_kernels(ISA)

cdef enum:
    BUFFER_BYTES = 8 * TILE
    TABLE_FROM = 4 * TILE  # values, from which a lookup table repays building it
    STEPS_PER_LOOP = 6  # table shuffles that take as long as one conversion step
    STREAMED_CHUNKS = 8  # chunks per task with non-temporal stores, as each ends in a fence
    BLOCK_ROWS = 16  # rows of a two-dimensional tile, used where an input is transposed


# One run over a job's values.
cdef struct Pass:
    TileJob* job
    int64_t size
    int64_t chunk
    int64_t tile_size  # values
    bint streaming
    bint filling  # whether every tile has the same codes
    int tabled  # the input that varies, if `table` gives the output's codes from it; else 0
    int paired  # a second such input, whose bits go above the first's; else 0
    CodeTable table
    int64_t* overflows  # each worker's first; NULL unless the pass only looks for them


cdef struct Workspace:
    TileBuffer inputs[MAX_INPUTS]
    TileBuffer codes
    TileBuffer result
    TileBuffer random_bits


cdef void fill_random_bits(
    const RandomBits* random_bits, int64_t start, int64_t n, uint32_t* words
) noexcept nogil:
    kernels.fill_random_bits(random_bits, start, n, words)


cdef void start_job(TileJob* job, Array out, DType result, const CastMode* cast_mode) noexcept:
    """Every array and format of a job is of real scalars. `result` is what the kernel gives."""
    job.kernel = NULL
    job.parameters, job.cost, job.ordered, job.operands = NULL, 1, False, 1
    job.result, job.target, job.cast_mode = &result.format, &out.dtype.format, cast_mode[0]
    start_iterator(&job.iterators[0], out, &out.dims)


cdef void add_input(TileJob* job, Array array, DType seen_as) noexcept:
    """The array broadcasts to the output, and overlaps it only element for element."""
    start_iterator(&job.iterators[job.operands], array, &job.iterators[0].dims)
    plan_conversion(
        &job.conversions[job.operands], &array.dtype.format, &seen_as.format, kNearestEven, kNative
    )
    job.operands += 1


cdef bint run_job(TileJob* job, int threads) except -1:
    """False if a result does not fit under kRaise. Nothing is written then."""
    cdef Conversion* output = &job.conversions[0]
    cdef CastMode* mode = &job.cast_mode
    if count(&job.iterators[0].dims) == 0:
        return True
    if mode.overflow == kRaise:
        plan_conversion(output, job.result, job.target, mode.rounding, kRaise)
        if output.length and find_overflow(job[0], job, threads):
            return False
        mode.overflow = kNative
    plan_conversion(output, job.result, job.target, mode.rounding, mode.overflow)
    if job.ordered or output.needs_random_bits or job.iterators[0].dims.ndim < 2:
        run_pass(job, threads, NULL)
    else:
        sort_axes(job.iterators, job.operands)
        if job.iterators[0].bits & 7 and only_copies(job):
            regroup_as_bytes(job.iterators, job.operands)
        run_in_blocks(job, threads)
    return True


cdef object run_or_report(TileJob* job, Array out):
    """`run_job` on the policy's threads. Gives None, or the first result that overflowed."""
    if run_job(job, setting(out.storage.device, THREADS) if count(&out.dims) > TILE else 1):
        return None
    return Overflowed(job.overflow_index, job.overflowed[:sizeof(job.overflowed)])


cdef bint find_overflow(TileJob job, TileJob* report, int threads) except -1:
    cdef int64_t overflows[kMaxThreads]
    cdef int64_t first = INT64_MAX
    cdef int worker
    for worker in range(threads):
        overflows[worker] = INT64_MAX
    run_pass(&job, threads, overflows)
    for worker in range(threads):
        first = min(first, overflows[worker])
    report.overflow_index = job.overflow_index = first
    if first != INT64_MAX:
        run_briefly(recompute_overflow, &job)
        memcpy(report.overflowed, job.overflowed, sizeof(job.overflowed))
    return first != INT64_MAX


cdef void recompute_overflow(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef TileJob* job = <TileJob*>context
    cdef Workspace space
    cdef const void* inputs[MAX_INPUTS]
    cdef int64_t within = job.overflow_index % TILE, start = job.overflow_index - within
    cdef int operand, size = container_bytes(job.result.bits)
    for operand in range(1, job.operands):
        inputs[operand - 1] = load(job, operand, start, within + 1, &space)
    if job.kernel:
        job.kernel(inputs, space.result.bytes, within + 1, start, job.parameters)
        inputs[0] = space.result.bytes
    memcpy(job.overflowed, <const uint8_t*>inputs[0] + within * size, size)


cdef int run_in_blocks(TileJob* job, int threads) except -1:
    """Where an input is transposed, uses two-dimensional tiles, to read each cache line once."""
    cdef int64_t tile_size = buffered_values(job)
    cdef int64_t rows = BLOCK_ROWS * (1 + (tile_size > 2 * TILE))
    cdef int64_t columns = tile_size // rows
    cdef int n = job.operands, last = job.iterators[0].dims.ndim - 1
    cdef int across = crossing_axis(job.iterators, n, BLOCK_ROWS, columns)
    cdef TileJob edge
    cdef int64_t size, block
    cdef int axis
    if across >= 0:
        if job.iterators[0].dims.sizes[across] < rows:
            rows = BLOCK_ROWS
        for axis in (across, last):
            size = job.iterators[0].dims.sizes[axis]
            block = columns if axis == last else rows
            if size % block:
                edge = job[0]
                restrict(edge.iterators, n, axis, size - size % block, size)
                run_pass(&edge, threads, NULL)
                restrict(job.iterators, n, axis, 0, size - size % block)
        split_axis(job.iterators, n, across, rows)
        split_axis(job.iterators, n, last, columns)
    return run_pass(job, threads, NULL)


cdef inline bint is_constant(const StridedIterator* iterator) noexcept nogil:
    return iterator.dims.ndim == 1 and iterator.strides[0] == 0


cdef int run_pass(TileJob* job, int threads, int64_t* overflows) except -1:
    cdef Pass work
    cdef int operand
    work.job, work.overflows, work.size = job, overflows, count(&job.iterators[0].dims)
    for operand in range(job.operands):
        merge_axes(&job.iterators[operand])
    cdef bint is_small_copy = only_copies(job) and work.size < THREADS_FROM
    if is_small_copy and is_plain(&job.iterators[0]) and is_plain(&job.iterators[1]):
        nbytes = work.size * job.iterators[0].bits // 8
        memmove(address(&job.iterators[0], 0), address(&job.iterators[1], 0), nbytes)
        return 0
    work.tabled = work.paired = work.streaming = work.filling = 0
    work.tile_size = work.chunk = TILE
    if work.size > TILE:
        plan_pass(&work)
    if work.size <= work.chunk:
        run_briefly(run_chunk, &work)
        return 0
    return run_chunks(run_chunk, &work, (work.size + work.chunk - 1) // work.chunk, threads)


cdef void plan_pass(Pass* work) noexcept nogil:
    """Chooses the tile size, the chunk size, and whether to use a table or streaming stores."""
    cdef const TileJob* job = work.job
    cdef int operand
    if work.size >= TABLE_FROM:
        choose_tabled(work)
    if work.tabled:
        run_briefly(build_table, work)
    cdef int cost = job.cost + passes_around_kernel(job) // 2
    if work.tabled:
        cost = 2 if work.paired else 1
    cdef bint any_size = not (work.overflows or job.ordered or job.conversions[0].needs_random_bits)
    if any_size:
        work.filling = True
        for operand in range(1, job.operands):
            work.filling &= is_constant(&job.iterators[operand])
        work.tile_size = BUFFER_BYTES // work.table.width if work.tabled else buffered_values(job)
    work.chunk = max(CHUNK // work.tile_size // cost, 1) * work.tile_size
    if work.size < THREADS_FROM // cost:
        work.chunk = work.size
    work.streaming = outgrows_caches(job, work.size)
    if work.streaming:
        work.chunk *= STREAMED_CHUNKS
    elif any_size and not work.tabled and is_one_loop(job):
        work.tile_size = work.chunk


cdef bint outgrows_caches(const TileJob* job, int64_t size) noexcept nogil:
    cdef int operand, bits = job.iterators[0].bits
    for operand in range(1, job.operands):
        if job.iterators[operand].dims.ndim == 1 and not is_constant(&job.iterators[operand]):
            bits = max(bits, job.iterators[operand].bits)
    return size >= <int64_t>STREAM_FROM_BYTES * 8 // bits


cdef inline bint is_plain(const StridedIterator* it) noexcept nogil:
    return is_one_run(it) and it.bits & 7 == 0


cdef inline bint only_copies(const TileJob* job) noexcept nogil:
    return job.kernel == NULL and job.conversions[0].length == job.conversions[1].length == 0


cdef int passes_around_kernel(const TileJob* job) noexcept nogil:
    """The gathers, conversion steps and scatter that each tile takes."""
    cdef int operand, passes = 0
    for operand in range(job.operands):
        if not is_constant(&job.iterators[operand]):
            passes += job.conversions[operand].length + (not is_plain(&job.iterators[operand]))
    return passes


cdef int64_t buffered_values(const TileJob* job) noexcept nogil:
    """How many values fit a buffer at their widest, which is 64 bits inside a conversion."""
    cdef const Conversion* conversion
    cdef int operand, bits = job.result.bits
    for operand in range(job.operands):
        conversion = &job.conversions[operand]
        if conversion.length:
            bits = max(bits, conversion.target.format.bits)
            if operand and is_constant(&job.iterators[operand]):  # converted a block at a time
                continue
        bits = max(bits, 64 if conversion.length > 1 else job.iterators[operand].bits)
    return BUFFER_BYTES // container_bytes(bits)


cdef bint is_one_loop(const TileJob* job) noexcept nogil:
    """Whether one loop goes from the inputs' memory to the output's, and so needs no buffer."""
    cdef int operand
    for operand in range(job.operands):
        if not is_plain(&job.iterators[operand]) or (operand and job.conversions[operand].length):
            return False
    return job.conversions[0].length + (job.kernel != NULL) <= 1


cdef void choose_tabled(Pass* work) noexcept nogil:
    """Uses a lookup table if the varying inputs total 8 bits or fewer, and it saves steps."""
    cdef const TileJob* job = work.job
    cdef const Conversion* conversion
    cdef int operand, first = 0, second = 0, bits = 0, steps = job.conversions[0].length
    cdef bint widens = False
    if job.ordered or job.conversions[0].needs_random_bits:
        return
    for operand in range(1, job.operands):
        if not is_constant(&job.iterators[operand]):
            if second:
                return
            if first:
                second = operand
            else:
                first = operand
            conversion = &job.conversions[operand]
            bits += job.iterators[operand].bits
            steps += conversion.length
            widens |= conversion.length != 0 and conversion.target.format.bits > 8
    if bits > 8 or (job.iterators[0].bits > 16 and not work.overflows):
        return
    if (widens or job.cost > 1) if second else steps > 0:
        work.tabled, work.paired, work.table.bits = first, second, bits


cdef void build_table(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Pass* work = <Pass*>context
    cdef TileJob* job = work.job
    cdef Workspace space
    cdef const void* inputs[MAX_INPUTS]
    cdef uint8_t codes[2][256]
    cdef const uint8_t* indices
    cdef int operand, code, low_bits = job.iterators[work.tabled].bits
    for code in range(256):
        codes[0][code] = code & ((1 << low_bits) - 1)
        codes[1][code] = (code & ((1 << work.table.bits) - 1)) >> low_bits
    for operand in range(1, job.operands):
        if operand == work.tabled or operand == work.paired:
            indices = codes[<int>(operand == work.paired)]
            inputs[operand - 1] = converted(job, operand, indices, 256, &space)
        else:
            inputs[operand - 1] = load(job, operand, 0, 256, &space)
    compute(job, inputs, 0, 256, work.table.entries, &space)
    work.table.width = 1 if work.overflows else container_bytes(job.iterators[0].bits)
    cdef int loops = job.conversions[0].length + job.conversions[work.tabled].length
    if job.kernel:
        loops += job.cost
    if kernels.prepare_table(&work.table) > STEPS_PER_LOOP * loops and work.table.width == 2:
        work.tabled = 0


cdef const uint8_t* table_indices(
    const Pass* work, int64_t start, int64_t n, Workspace* space
) noexcept nogil:
    cdef const StridedIterator* low = &work.job.iterators[work.tabled]
    cdef const uint8_t* indices = <const uint8_t*>read(low, start, n, space.inputs[0].bytes)
    if not work.paired:
        return indices
    gather(&work.job.iterators[work.paired], start, n, space.inputs[1].bytes)
    kernels.pair_codes(indices, space.inputs[1].bytes, low.bits, space.inputs[0].bytes, n)
    return space.inputs[0].bytes


cdef inline const void* converted(
    const TileJob* job, int operand, const void* codes, int64_t n, Workspace* space
) noexcept nogil:
    if job.conversions[operand].length == 0:
        return codes
    convert(&job.conversions[operand], codes, space.inputs[operand - 1].bytes, n, NULL)
    return space.inputs[operand - 1].bytes


cdef inline const void* load(
    const TileJob* job, int operand, int64_t start, int64_t n, Workspace* space
) noexcept nogil:
    cdef TileBuffer* tile = (
        &space.codes if job.conversions[operand].length else &space.inputs[operand - 1]
    )
    return converted(job, operand, read(&job.iterators[operand], start, n, tile.bytes), n, space)


cdef const void* load_constant(
    const TileJob* job, int operand, int64_t n, Workspace* space
) noexcept nogil:
    """Converts one block of a broadcast scalar, then fills the tile by copying."""
    cdef const Conversion* conversion = &job.conversions[operand]
    if conversion.length == 0:
        return load(job, operand, 0, n, space)
    cdef uint8_t* tile = <uint8_t*>load(job, operand, 0, min(n, kBlock), space)
    cdef int64_t done = kBlock, size = container_bytes(conversion.target.format.bits)
    while done < n:
        memcpy(tile + done * size, tile, done * size)
        done *= 2
    return tile


cdef inline const void* compute(
    const TileJob* job, const void** inputs, int64_t start, int64_t n, void* to, Workspace* space
) noexcept nogil:
    """The output's codes: in `to`, unless they are the input itself."""
    cdef const Conversion* output = &job.conversions[0]
    cdef const void* result = inputs[0]
    cdef uint32_t* random_bits = NULL
    if job.kernel:
        result = <void*>space.result.bytes if output.length else to
        job.kernel(inputs, <void*>result, n, start, job.parameters)
    if output.length == 0:
        return result
    if output.needs_random_bits:
        random_bits = <uint32_t*>space.random_bits.bytes
        kernels.fill_random_bits(&job.cast_mode.random_bits, start, n, random_bits)
    convert(output, result, to, n, random_bits)
    return to


cdef void run_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Pass* work = <Pass*>context
    cdef const TileJob* job = work.job
    cdef const StridedIterator* out = &job.iterators[0]
    cdef Workspace space
    cdef const void* inputs[MAX_INPUTS]
    cdef const void* codes = NULL
    cdef void* place
    cdef void* to
    cdef int operand
    cdef int64_t n, start = chunk * work.chunk
    cdef int64_t stop = min(start + work.chunk, work.size)
    cdef bint loaded = False
    while start < stop:
        n = min(stop - start, work.tile_size)
        n -= n % kBlock if n > TILE else 0
        place = NULL if work.overflows or work.filling else locate(out, start, n)
        to = space.codes.bytes if place == NULL or work.streaming else place
        if work.tabled:
            kernels.look_up(&work.table, table_indices(work, start, n, &space), <uint8_t*>to, n)
            codes = to
        elif to == place and only_copies(job):
            gather(&job.iterators[1], start, n, place)
            codes = place
        elif not (loaded and work.filling):
            for operand in range(1, job.operands):
                if not is_constant(&job.iterators[operand]):
                    inputs[operand - 1] = load(job, operand, start, n, &space)
                elif not loaded:
                    inputs[operand - 1] = load_constant(job, operand, n, &space)
            loaded = True
            codes = compute(job, inputs, start, n, to, &space)

        if work.overflows:
            place = <void*>memchr(codes, 1, n)
            if place:
                start += <const uint8_t*>place - <const uint8_t*>codes
                work.overflows[worker] = min(work.overflows[worker], start)
                return
        elif work.streaming:
            scatter_past_caches(out, start, n, codes)
        elif codes != place:
            scatter(out, start, n, codes)
        start += n
    if work.streaming:
        finish_streaming()
