# kernels: quantize
"""The loops that quantize, with blocks along the last axis.

Work is done a group at a time: as many blocks as fit a span, or one longer block. A group is swept
to measure it, again for each scale that is tried, and again to encode it, while it is in the cache.
Threads share out the groups; or, where blocks are very long, the pieces of each sweep.
"""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from tensorcore._core.array cimport Array, count
from tensorcore._backend.cpu.iterator.loaders cimport address, is_one_run, load, open_input, open_output, store
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kMaxThreads, run_chunks
from tensorcore._backend.cpu.iterator.strided cimport finish_streaming
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format, kFnuz, kInteger, kNative, kSaturate


cdef extern from "kernels/quantize/table.h" namespace "tc" nogil:
    const BlockKernelsByWidth* block_kernels(Isa isa)


cdef extern from "runtime/processor.h" namespace "tc" nogil:
    uint64_t enter_default_float_mode()
    void restore_float_mode(uint64_t saved)


cdef const BlockKernelsByWidth* by_width = block_kernels(ISA)

NOT_FINITE, BEYOND_FLOAT32 = kNotFinite, kBeyondFloat32
SCALE_OVERFLOW, NEGATIVE = kScaleOverflow, kNegative

cdef enum:
    SHARE_BLOCKS_FROM = 8 * CHUNK

# These decide the order in which a block's errors are added, which another device has to follow.
SUM_ORDER = SPAN, CHUNK, SHARE_BLOCKS_FROM

cdef enum Sweep:
    MEASURE
    ADD_ERRORS
    ENCODE


# What one thread found in its piece of a block.
cdef struct Partial:
    uint8_t above[8]
    uint8_t below[8]
    double error


cdef struct SharedSweep:
    const Job* job
    Sweep step
    Group* group
    const Choices* choices
    Partial* partials


cdef void start_job(Job* job, Array values, int64_t block, DType compute, int threads) noexcept:
    """`block` is the length of a row at most, unless it is the size of the whole array."""
    cdef int64_t size = count(&values.dims), length = values.dims.sizes[values.dims.ndim - 1]
    if block > length or length % block == 0:
        length = size
    job.kernels = &by_width.float32 if compute.bits == 32 else &by_width.float64
    job.row_length, job.row.length = length, block
    job.row.per_row = (length + block - 1) // block
    job.row.last_length = length - (job.row.per_row - 1) * block
    job.in_whole_vectors = (block | job.row.last_length) % kWidestVector == 0
    job.blocks = size // length * job.row.per_row
    job.group = max(1, min(SPAN // block, <int64_t>kSpanBlocks))
    job.chunk = max(1, CHUNK // (job.group * block)) * job.group
    job.threads = threads if size > 2 * CHUNK else 1


cdef void encode(
    const Job* job, const void* values, const Span* span, int64_t start, int64_t n,
    const Choices* choices, void* buffer,
) noexcept nogil:
    # The next group, if a group stays in the cache between its sweeps; else the next span.
    cdef int64_t ahead = max(n, job.row.length if job.row.length < CHUNK else 0)
    cdef const void* upcoming = values
    if is_one_run(&job.values.iterator):
        upcoming = address(&job.values.iterator, start + ahead)
    if job.element:
        by_width.encode_bytes(&job.recipe, job.element, values, span, n, choices, buffer, upcoming)
    else:
        job.kernels.scale(&job.recipe, values, span, choices, buffer, upcoming)
    store(&job.codes, start, n, buffer)


cdef void sweep_part(
    const Job* job, Sweep step, Group* group, int64_t start, int64_t stop, Extremes* extremes,
    const Choices* choices, double* errors, Buffers* buffers,
) noexcept nogil:
    cdef const void* values = group.values
    cdef bint in_place
    cdef Span span
    cdef int64_t n
    while start < stop:
        n = min(stop - start, SPAN)
        span = span_of(group, n)
        if group.values == NULL:
            in_place = job.in_whole_vectors or n != group.n
            values = load(&job.values, start, n, buffers.loaded, in_place)
            if n == group.n:
                group.values = values
        if step == MEASURE:
            job.kernels.measure(job.measure, values, &span, extremes)
        elif step == ADD_ERRORS:
            job.kernels.add_errors(&job.recipe, values, &span, &group.extremes, choices, errors)
        else:
            encode(job, values, &span, start, n, choices, buffers.result)
        start += n


cdef void sweep_piece(void* context, int64_t piece, int worker) noexcept nogil:
    cdef SharedSweep* work = <SharedSweep*>context
    cdef Partial* partial = &work.partials[piece]
    cdef Buffers buffers
    cdef Extremes extremes
    cdef int64_t start = work.group.start + piece * CHUNK
    cdef int64_t stop = min(start + CHUNK, work.group.start + work.group.n)
    cdef double error = 0
    work.job.kernels.start(work.job.measure, 1, &extremes)
    sweep_part(
        work.job, work.step, work.group, start, stop, &extremes, work.choices, &error, &buffers
    )
    finish_streaming()
    memcpy(partial.above, extremes.above.bytes, 8)
    memcpy(partial.below, extremes.below.bytes, 8)
    partial.error = error


cdef int share_sweep(
    const Job* job, Sweep step, Group* group, const Choices* choices, double* errors
) except -1:
    """Sweeps one long block on all threads. Its pieces are combined in order."""
    cdef int64_t piece, pieces = (group.n + CHUNK - 1) // CHUNK
    cdef Partial* partials = <Partial*>PyMem_Malloc(pieces * sizeof(Partial))
    if partials == NULL:
        raise MemoryError
    cdef SharedSweep work = SharedSweep(job, step, group, choices, partials)
    try:
        run_chunks(sweep_piece, &work, pieces, job.threads)
        group.values = NULL  # a lone piece loaded them on its own stack
        for piece in range(pieces):
            if step == MEASURE:
                raise_to(group.extremes.above.bytes, partials[piece].above, job.values.width)
                raise_to(group.extremes.below.bytes, partials[piece].below, job.values.width)
            elif step == ADD_ERRORS:
                errors[0] += partials[piece].error
    finally:
        PyMem_Free(partials)
    return 0


cdef inline double first_float(const void* values, int width) noexcept nogil:
    cdef float narrow
    cdef double wide
    memcpy(<void*>&narrow if width == 4 else <void*>&wide, values, width)
    return narrow if width == 4 else wide


cdef inline void raise_to(void* largest, const void* other, int width) noexcept:
    """NaN wins."""
    cdef double value = first_float(other, width)
    if value > first_float(largest, width) or value != value:
        memcpy(largest, other, width)


cdef int sweep(
    const Job* job, Sweep step, Group* group, const Choices* choices, double* errors,
    Buffers* buffers,
) except -1 nogil:
    """With no `buffers`, the threads share it."""
    if step == MEASURE:
        job.kernels.start(job.measure, group.span.blocks, &group.extremes)
    elif step == ADD_ERRORS:
        memset(errors, 0, group.span.blocks * sizeof(double))
    if buffers == NULL:
        with gil:
            return share_sweep(job, step, group, choices, errors)
    sweep_part(
        job, step, group, group.start, group.start + group.n, &group.extremes, choices, errors,
        buffers,
    )
    return 0


cdef int search(const Job* job, Group* group, Buffers* buffers) except -1 nogil:
    """Tries the rules after the first, and keeps in each block the choice with the least error."""
    cdef Choices trial
    cdef double least[kSpanBlocks]
    cdef double errors[kSpanBlocks]
    cdef int64_t blocks = group.span.blocks
    cdef int rule
    sweep(job, ADD_ERRORS, group, &group.choices, least, buffers)
    for rule in range(1, job.rule_count):
        job.kernels.choose(&job.recipe, &job.rules[rule], &group.extremes, blocks, &trial)
        sweep(job, ADD_ERRORS, group, &trial, errors, buffers)
        job.kernels.keep_better(&trial, errors, blocks, &group.choices, least)
    return 0


cdef int quantize_group(const Job* job, int64_t block, Buffers* buffers) except -1 nogil:
    """Gives the findings."""
    cdef Group group
    find_group(job, block, &group)
    sweep(job, MEASURE, &group, NULL, NULL, buffers)
    cdef int findings = job.kernels.choose(
        &job.recipe, job.rules, &group.extremes, group.span.blocks, &group.choices
    )
    if job.rule_count > 1:
        search(job, &group, buffers)
    store(&job.scales, block, group.span.blocks, group.choices.scales.bytes)
    if job.has_zero_points:
        store(&job.zero_points, block, group.span.blocks, group.choices.zero_points.bytes)
    sweep(job, ENCODE, &group, &group.choices, NULL, buffers)
    return findings


cdef void quantize_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Buffers buffers
    cdef int64_t block = chunk * job.chunk, stop = min(block + job.chunk, job.blocks)
    cdef int findings = job.findings[worker]
    while block < stop and not findings & kBeyondFloat32:
        findings |= quantize_group(job, block, &buffers)
        block += job.group
    if findings:
        job.findings[worker] = findings
    finish_streaming()


cdef bint encodes_bytes(const Format* element, DType compute) noexcept:
    if compute.bits != 32 or element.bits > 8:
        return False
    has_normals = element.max_code >> element.mantissa_bits != 0
    return element.kind == kInteger or (
        element.is_signed and element.specials != kFnuz and has_normals
    )


def quantize_blocks(
    Array values not None, Array codes not None, Array scales not None, Array zero_points,
    int64_t block, DType compute not None, BlockRecipe recipe, rules, int threads,
):
    """Fills the next three arrays from the first, which is not empty, and gives the findings.

    After BEYOND_FLOAT32 the results and the other findings are void: use float64.
    """
    cdef Job job
    start_job(&job, values, block, compute, threads)
    open_input(&job.values, values, compute)
    job.element = &codes.dtype.format if encodes_bytes(&codes.dtype.format, compute) else NULL
    if job.element:
        open_output(&job.codes, codes, codes.dtype, kNative)
    else:
        open_output(&job.codes, codes, compute, kSaturate)
    open_output(&job.scales, scales, compute, kNative)
    job.has_zero_points = zero_points is not None
    if job.has_zero_points:
        open_output(&job.zero_points, zero_points, compute, kSaturate)
    if job.has_zero_points:
        job.measure = kRange
    else:
        job.measure = kMagnitude if recipe.element.lowest else kRangeWithZero
    job.recipe, job.rule_count = recipe, min(len(rules), MAX_RULES)
    cdef int index, findings = 0
    for index in range(job.rule_count):
        job.rules[index] = rules[index]

    if block < SHARE_BLOCKS_FROM:
        memset(job.findings, 0, sizeof(job.findings))
        run_chunks(quantize_chunk, &job, (job.blocks + job.chunk - 1) // job.chunk, job.threads)
        for index in range(kMaxThreads):
            findings |= job.findings[index]
        return findings
    cdef uint64_t mode = enter_default_float_mode()
    try:
        for block in range(job.blocks):
            findings |= quantize_group(&job, block, NULL)
    finally:
        restore_float_mode(mode)
    return findings


def largest_finite(Array values not None, DType compute not None, int threads):
    """The largest finite magnitude in an array that is not empty."""
    cdef Job job
    cdef Group group
    start_job(&job, values, count(&values.dims), compute, threads)
    open_input(&job.values, values, compute)
    job.measure = kFiniteMagnitude
    find_group(&job, 0, &group)
    cdef uint64_t mode = enter_default_float_mode()
    try:
        sweep(&job, MEASURE, &group, NULL, NULL, NULL)
        return first_float(group.extremes.above.bytes, job.values.width)
    finally:
        restore_float_mode(mode)
