# kernels: quantize
"""The loops that quantize, with blocks along the last axis.

A group is as many blocks as fit GROUP_VALUES, or one longer block. While it is in the cache, one
pass finds its extremes, one per candidate scale sums the errors, and one encodes it. Threads take
whole groups; for very long blocks they split each pass into chunks instead.
"""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from tensorcore._backend.cpu.iterator.loaders cimport (
    address, is_one_run, load, open_input, open_output, store,
)
from tensorcore._backend.cpu.iterator.strided cimport finish_streaming
from tensorcore._backend.cpu.runtime cimport ISA, Isa, kMaxThreads, run_chunks
from tensorcore._core.array cimport Array, count
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Format, kFnuz, kInteger, kNative, kSaturate

from tensorcore._quant.ranges import FLOAT64


cdef extern from "kernels/quantize/table.h" namespace "tc" nogil:
    const BlockKernelsByWidth* block_kernels(Isa isa)


cdef extern from "runtime/processor.h" namespace "tc" nogil:
    uint64_t enter_default_float_mode()
    void restore_float_mode(uint64_t saved)


cdef const BlockKernelsByWidth* by_width = block_kernels(ISA)

cdef enum:
    SHARE_BLOCKS_FROM = 8 * CHUNK

# The order in which a block's errors are added. The plan repeats it for other devices.
SUM_ORDER = GROUP_VALUES, CHUNK, SHARE_BLOCKS_FROM

cdef enum Pass:
    MEASURE
    ADD_ERRORS
    ENCODE


# What one thread found in its chunk of a block.
cdef struct Partial:
    uint8_t above[8]
    uint8_t below[8]
    double error


cdef struct ParallelPass:
    const Job* job
    Pass step
    Group* group
    const Choices* choices
    Partial* partials


cdef int start_job(Job* job, Array values, int64_t block, DType compute) except -1:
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
    job.group = max(1, min(GROUP_VALUES // block, <int64_t>kGroupBlocks))
    job.chunk = max(1, CHUNK // (job.group * block)) * job.group
    job.threads = setting(values.storage.device, THREADS) if size > 2 * CHUNK else 1
    return 0


cdef void encode(
    const Job* job, const void* values, const GroupShape* shape, int64_t start, int64_t n,
    const Choices* choices, void* buffer,
) noexcept nogil:
    # Prefetch the next group, or within a long block the next GROUP_VALUES.
    cdef int64_t ahead = max(n, job.row.length if job.row.length < CHUNK else 0)
    cdef const void* upcoming = values
    if is_one_run(&job.values.iterator):
        upcoming = address(&job.values.iterator, start + ahead)
    if job.element:
        by_width.encode_bytes(&job.params, job.element, values, shape, n, choices, buffer, upcoming)
    else:
        job.kernels.scale(&job.params, values, shape, choices, buffer, upcoming)
    store(&job.codes, start, n, buffer)


cdef void pass_over(
    const Job* job, Pass step, Group* group, int64_t start, int64_t stop, Extremes* extremes,
    const Choices* choices, double* errors, Buffers* buffers,
) noexcept nogil:
    cdef const void* values = group.values
    cdef const void* factors = NULL
    cdef bint in_place
    cdef GroupShape shape
    cdef int64_t n
    while start < stop:
        n = min(stop - start, GROUP_VALUES)
        shape = shape_of(group, n)
        if group.values == NULL:
            in_place = job.in_whole_vectors or n != group.n
            values = load(&job.values, start, n, buffers.loaded, in_place)
            if n == group.n:
                group.values = values
        if step == MEASURE:
            job.kernels.measure(job.measure, values, &shape, extremes)
        elif step == ADD_ERRORS:
            if job.is_weighted:
                factors = load(&job.error_factors, start, n, buffers.result, job.in_whole_vectors)
            job.kernels.add_errors(
                &job.params, values, factors, &shape, &group.extremes, choices, errors
            )
        else:
            encode(job, values, &shape, start, n, choices, buffers.result)
        start += n


cdef void pass_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef ParallelPass* work = <ParallelPass*>context
    cdef Partial* partial = &work.partials[chunk]
    cdef Buffers buffers
    cdef Extremes extremes
    cdef int64_t start = work.group.start + chunk * CHUNK
    cdef int64_t stop = min(start + CHUNK, work.group.start + work.group.n)
    cdef double error = 0
    work.job.kernels.start(work.job.measure, 1, &extremes)
    pass_over(
        work.job, work.step, work.group, start, stop, &extremes, work.choices, &error, &buffers
    )
    finish_streaming()
    memcpy(partial.above, extremes.above.bytes, 8)
    memcpy(partial.below, extremes.below.bytes, 8)
    partial.error = error


cdef int parallel_pass(
    const Job* job, Pass step, Group* group, const Choices* choices, double* errors
) except -1:
    """One pass over a long block, on all threads. Its chunks are combined in order."""
    cdef int64_t chunk, chunks = (group.n + CHUNK - 1) // CHUNK
    cdef Partial* partials = <Partial*>PyMem_Malloc(chunks * sizeof(Partial))
    if partials == NULL:
        raise MemoryError
    cdef ParallelPass work = ParallelPass(job, step, group, choices, partials)
    try:
        run_chunks(pass_chunk, &work, chunks, job.threads)
        group.values = NULL  # a lone chunk loaded them on its own stack
        for chunk in range(chunks):
            if step == MEASURE:
                raise_to(group.extremes.above.bytes, partials[chunk].above, job.values.width)
                raise_to(group.extremes.below.bytes, partials[chunk].below, job.values.width)
            elif step == ADD_ERRORS:
                errors[0] += partials[chunk].error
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


cdef int run_pass(
    const Job* job, Pass step, Group* group, const Choices* choices, double* errors,
    Buffers* buffers,
) except -1 nogil:
    """With no `buffers`, the pass runs in parallel."""
    if step == MEASURE:
        job.kernels.start(job.measure, group.shape.blocks, &group.extremes)
    elif step == ADD_ERRORS:
        memset(errors, 0, group.shape.blocks * sizeof(double))
    if buffers == NULL:
        with gil:
            return parallel_pass(job, step, group, choices, errors)
    pass_over(
        job, step, group, group.start, group.start + group.n, &group.extremes, choices, errors,
        buffers,
    )
    return 0


cdef int search(const Job* job, Group* group, Buffers* buffers) except -1 nogil:
    """Tries the rules after the first, and keeps in each block the choice with the least error."""
    cdef Choices trial
    cdef double least[kGroupBlocks]
    cdef double errors[kGroupBlocks]
    cdef int64_t blocks = group.shape.blocks
    cdef int rule
    run_pass(job, ADD_ERRORS, group, &group.choices, least, buffers)
    for rule in range(1, job.rule_count):
        job.kernels.choose(&job.params, &job.rules[rule], &group.extremes, blocks, &trial)
        run_pass(job, ADD_ERRORS, group, &trial, errors, buffers)
        job.kernels.keep_better(&trial, errors, blocks, &group.choices, least)
    return 0


cdef int quantize_group(const Job* job, int64_t block, Buffers* buffers) except -1 nogil:
    """Returns the status flags."""
    cdef Group group
    find_group(job, block, &group)
    run_pass(job, MEASURE, &group, NULL, NULL, buffers)
    cdef int flags = job.kernels.choose(
        &job.params, job.rules, &group.extremes, group.shape.blocks, &group.choices
    )
    if job.rule_count > 1:
        search(job, &group, buffers)
    store(&job.scales, block, group.shape.blocks, group.choices.scales.bytes)
    if job.has_zero_points:
        store(&job.zero_points, block, group.shape.blocks, group.choices.zero_points.bytes)
    run_pass(job, ENCODE, &group, &group.choices, NULL, buffers)
    return flags


cdef void quantize_chunk(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Buffers buffers
    cdef int64_t block = chunk * job.chunk, stop = min(block + job.chunk, job.blocks)
    cdef int flags = job.flags[worker]
    while block < stop and not flags & kBeyondFloat32:
        flags |= quantize_group(job, block, &buffers)
        block += job.group
    if flags:
        job.flags[worker] = flags
    finish_streaming()


cdef bint encodes_bytes(const Format* element, DType compute) noexcept:
    if compute.bits != 32 or element.bits > 8:
        return False
    has_normals = element.max_code >> element.mantissa_bits != 0
    return element.kind == kInteger or (
        element.is_signed and element.specials != kFnuz and has_normals
    )


def quantize(Array values not None, view, plan, bint retry, Array error_factors):
    flags = quantize_in(plan.compute, values, view, plan, error_factors)
    if retry and flags & kBeyondFloat32:
        return quantize_in(FLOAT64, values, view, plan, error_factors)
    return flags


cdef int quantize_in(DType compute, Array values, view, plan, Array error_factors) except -1:
    cdef Array codes = view.codes, scales = view.scales, zero_points = view.zero_points
    cdef int64_t block = view.block
    cdef QuantParams params
    params, rules = plan.parameters(compute)
    cdef Job job
    start_job(&job, values, block, compute)
    open_input(&job.values, values, compute)
    job.is_weighted = error_factors is not None
    if job.is_weighted:
        open_input(&job.error_factors, error_factors, compute)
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
        job.measure = kMagnitude if params.element.lowest else kRangeWithZero
    job.params, job.rule_count = params, min(len(rules), MAX_RULES)
    cdef int index, flags = 0
    for index in range(job.rule_count):
        job.rules[index] = rules[index]

    if block < SHARE_BLOCKS_FROM:
        memset(job.flags, 0, sizeof(job.flags))
        run_chunks(quantize_chunk, &job, (job.blocks + job.chunk - 1) // job.chunk, job.threads)
        for index in range(kMaxThreads):
            flags |= job.flags[index]
        return flags
    cdef uint64_t mode = enter_default_float_mode()
    try:
        for block in range(job.blocks):
            flags |= quantize_group(&job, block, NULL)
    finally:
        restore_float_mode(mode)
    return flags


def largest_finite(Array values not None, DType compute not None):
    """The largest finite magnitude in an array that is not empty."""
    cdef Job job
    cdef Group group
    start_job(&job, values, count(&values.dims), compute)
    open_input(&job.values, values, compute)
    job.measure = kFiniteMagnitude
    find_group(&job, 0, &group)
    cdef uint64_t mode = enter_default_float_mode()
    try:
        run_pass(&job, MEASURE, &group, NULL, NULL, NULL)
        return first_float(group.extremes.above.bytes, job.values.width)
    finally:
        restore_float_mode(mode)
