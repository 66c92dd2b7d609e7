"""Chooses a reduction's kernels and conversions, once its axes are grouped."""

from libc.stdint cimport int64_t

from tensorcore._backend.cpu.cast.conversion cimport TILE, container_bytes
from tensorcore._backend.cpu.reduce.axes cimport Grouping
from tensorcore._backend.cpu.reduce.kernels cimport (
    Encoding, Reducer, kBfloat16, kCodes, kColumnTile, kCompute32, kCompute64, kFloat16, kInt8,
    kInt32, kRowBlock, kSmallFloat, kSmallInteger, kUint8,
)
from tensorcore._backend.cpu.reduce.loaders cimport open_loader, open_storer
from tensorcore._backend.cpu.reduce.rows cimport encoding_for
from tensorcore._dtypes.format cimport Format, kFloat, kIeee, kRaise

cdef enum:
    LONGEST_LINE = 256 * TILE  # bytes, which fill a workspace and stay in the cache
    SHORT_LINE = 400  # values


cdef Encoding compute_encoding(const Format* compute) noexcept nogil:
    return kCompute64 if compute.bits == 64 else kCompute32


cdef Encoding encoding_of(const Format* format, const Format* compute) noexcept nogil:
    """The format's own encoding if a kernel decodes it, and else the compute type's."""
    cdef bint ieee = format.specials == kIeee
    cdef Encoding plain = compute_encoding(compute)
    if compute.bits == 64:
        return kInt32 if format.kind != kFloat and format.bits == 32 and format.is_signed else plain
    if (format.kind == kFloat) != (compute.kind == kFloat):
        return plain
    if format.kind != kFloat and format.bits <= 8:
        return kUint8 if not format.is_signed else kInt8 if format.bits == 8 else kSmallInteger
    if format.kind != kFloat or not format.is_signed:
        return plain
    if format.bits == 16 and ieee:
        if format.mantissa_bits == 7 and format.bias == 127:
            return kBfloat16
        if format.mantissa_bits == 10 and format.bias == 15:
            return kFloat16
    if format.bits <= 8 and format.exponent_bits < 5 + ieee and format.bias > -100:
        return kSmallFloat
    return plain


cdef bint has_line_kernels(const Reduction* reduction, const ReductionKernels* kernels) noexcept:
    """Whether every pass has a kernel for lines of the compute type."""
    cdef int number, plain = compute_encoding(reduction.compute)
    for number in range(reduction.passes):
        if kernels.methods[reduction.stages[number].method].lines[plain] == NULL:
            return False
    return reduction.passes > 0


cdef bint has_lines(const Grouping* plan, int bits, bint any_length) noexcept:
    """Whether each part of a group is one run, of a length that suits values of this width."""
    return plan.columns == 1 and plan.part_rows >= kColumnTile and (
        any_length or plan.part_rows * container_bytes(bits) <= LONGEST_LINE
    )


cdef bint choose_code_kernels(Job* job, const ReductionKernels* kernels, bint finds_index) noexcept:
    """Lets extremes be found on the codes themselves, if the reduction and its layout allow."""
    cdef const Grouping* plan = &job.grouping
    if job.reduction.found == NULL or plan.rows == 0:
        return False
    cdef const Reducer* extremes = &kernels.extremes[job.reduction.order_kind]
    if finds_index:
        in_place = plan.row_stride == job.format.bits == 8 * extremes.width
        if not has_lines(plan, job.format.bits, in_place):
            return False
        job.lines[0] = extremes.find
    else:
        job.reducers[0] = extremes
        if has_lines(plan, job.format.bits, False):
            job.lines[0] = extremes.lines[<int>kCodes]
    job.stored = job.encoding = kCodes
    return True


cdef void choose_value_kernels(Job* job, const ReductionKernels* kernels) noexcept:
    """Chooses the kernels for values in the compute type."""
    cdef const Reduction* reduction = job.reduction
    cdef const Grouping* plan = &job.grouping
    cdef int number
    cdef Encoding stored = encoding_of(job.format, reduction.compute)
    job.stored = job.encoding = compute_encoding(reduction.compute)
    if reduction.fused and job.loader.cast.length == 0:
        job.stored = stored
    # Parts of a line may overlap, which only min and max allow. So these lines must be whole.
    if reduction.passes == 0 or plan.parts > 1 or not has_lines(plan, 32, False):
        return
    job.softmax_by_lines = reduction.per_value and job.encoding == kCompute32
    # A line kernel saves a short group from setting up a row of states. In a long group only a
    # plain sum gains, and a fused decoding kernel gains more.
    cdef bint plain_sum = stored == kCompute32 and reduction.passes == 1 and (
        job.reducers[0].add_row_block[<int>kCompute32] != NULL
    )
    if (plan.rows < SHORT_LINE or plain_sum) and has_line_kernels(reduction, kernels):
        for number in range(reduction.passes):
            job.lines[number] = job.reducers[number].lines[<int>job.encoding]


cdef void choose_row_block(Job* job, const Format* stored, const CastMode* cast_mode) noexcept:
    """Chooses a kernel that needs no states, if all the rows fit one row block."""
    cdef const Reduction* reduction = job.reduction
    cdef const Grouping* plan = &job.grouping
    cdef const Reducer* reducer = job.reducers[0]
    cdef int encoding = encoding_for(job, reducer)
    job.block = NULL
    if reduction.passes != 1 or plan.copies > 1 or not 2 <= plan.rows <= <int64_t>kRowBlock:
        return
    if reducer.finish_row_block[encoding]:
        job.block, job.block_storer = reducer.finish_row_block[encoding], job.storer
    elif reducer.add_row_block[encoding] and reduction.stages[0].settings.divisor == 1:
        job.block = reducer.add_row_block[encoding]
        open_storer(&job.block_storer, &plan.out, reduction.compute, stored, cast_mode)


cdef void choose_kernels(
    Job* job, const ReductionKernels* kernels, Array source, Array out, const CastMode* cast_mode,
    bint finds_index,
) noexcept:
    cdef const Reduction* reduction = job.reduction
    cdef const Grouping* plan = &job.grouping
    cdef const Format* result = reduction.result
    cdef int number
    job.format, job.end = &source.dtype.format, source.storage.data + source.storage.nbytes
    job.softmax_by_lines = False
    for number in range(2):
        job.reducers[number] = &kernels.methods[reduction.stages[number].method]
        job.lines[number] = NULL
    # An overflow is reported in the format of `reduction.result`.
    if cast_mode.overflow != kRaise and choose_code_kernels(job, kernels, finds_index):
        open_loader(&job.loader, &plan.source, job.format, job.format, job.format)
        result = result if finds_index else reduction.found
    else:
        cast = reduction.cast if reduction.cast else job.format
        open_loader(&job.loader, &plan.source, job.format, cast, reduction.compute)
        choose_value_kernels(job, kernels)
    open_storer(&job.storer, &plan.out, result, &out.dtype.format, cast_mode)
    choose_row_block(job, &out.dtype.format, cast_mode)
    job.in_place = job.format.bits % 8 == 0 and plan.row_stride != 0 and (
        plan.copies == 1 or plan.row_stride == plan.columns * job.format.bits
    )
