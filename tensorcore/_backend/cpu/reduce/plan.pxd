# Picks a reduction's kernels and conversions, once its axes are grouped.

from libc.stdint cimport int64_t

from tensorcore._core.array cimport Array
from tensorcore._backend.cpu.cast.conversion cimport TILE, container_bytes
from tensorcore._backend.cpu.reduce.axes cimport Grouping
from tensorcore._backend.cpu.reduce.loops cimport (
    Encoding, Reducer, Reduction, ReductionKernels, kBand, kBfloat16, kCodes, kFloat16, kInt8,
    kInt32, kLanes32, kLanes64, kSmallFloat, kSmallInteger, kStrip, kUint8,
)
from tensorcore._backend.cpu.reduce.loaders cimport open_reader, open_writer
from tensorcore._backend.cpu.reduce.rows cimport Job, encoding_for
from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._dtypes.format cimport Format, kFloat, kIeee, kRaise

cdef enum:
    LONGEST_LINE = 256 * TILE  # bytes, which fill a workspace and stay in the cache
    SHORT_LINE = 400  # values


cdef inline Encoding lanes_of(const Format* carrier) noexcept nogil:
    return kLanes64 if carrier.bits == 64 else kLanes32


cdef inline Encoding encoding_of(const Format* format, const Format* carrier) noexcept nogil:
    """The carrier's own where no kernel decodes the format to it."""
    cdef bint ieee = format.specials == kIeee
    cdef Encoding lanes = lanes_of(carrier)
    if carrier.bits == 64:
        return kInt32 if format.kind != kFloat and format.bits == 32 and format.is_signed else lanes
    if (format.kind == kFloat) != (carrier.kind == kFloat):
        return lanes
    if format.kind != kFloat and format.bits <= 8:
        return kUint8 if not format.is_signed else kInt8 if format.bits == 8 else kSmallInteger
    if format.kind != kFloat or not format.is_signed:
        return lanes
    if format.bits == 16 and ieee:
        if format.mantissa_bits == 7 and format.bias == 127:
            return kBfloat16
        if format.mantissa_bits == 10 and format.bias == 15:
            return kFloat16
    if format.bits <= 8 and format.exponent_bits < 5 + ieee and format.bias > -100:
        return kSmallFloat
    return lanes


cdef inline bint has_line_kernels(
    const Reduction* reduction, const ReductionKernels* kernels
) noexcept:
    """Whether every pass has a kernel for lines of the carrier."""
    cdef int number, lanes = lanes_of(reduction.carrier)
    for number in range(reduction.passes):
        if kernels.methods[reduction.stages[number].method].lines[lanes] == NULL:
            return False
    return reduction.passes > 0


cdef inline bint has_lines(const Grouping* plan, int bits, bint any_length) noexcept:
    """Whether each part of a group is one run, of a length that suits values of this width."""
    return plan.columns == 1 and plan.part_rows >= kStrip and (
        any_length or plan.part_rows * container_bytes(bits) <= LONGEST_LINE
    )


cdef inline bint plan_codes(Job* job, const ReductionKernels* kernels, bint searches) noexcept:
    """Lets extremes be found on the codes themselves, if the reduction and its layout allow."""
    cdef const Grouping* plan = &job.grouping
    if job.reduction.found == NULL or plan.rows == 0:
        return False
    cdef const Reducer* extremes = &kernels.extremes[job.reduction.order_kind]
    if searches:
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


cdef inline void plan_values(Job* job, const ReductionKernels* kernels) noexcept:
    """Picks the kernels for values in the carrier."""
    cdef const Reduction* reduction = job.reduction
    cdef const Grouping* plan = &job.grouping
    cdef int number
    cdef Encoding stored = encoding_of(job.format, reduction.carrier)
    job.stored = job.encoding = lanes_of(reduction.carrier)
    if reduction.fused and job.reader.cast.length == 0:
        job.stored = stored
    # Only an extreme can take a value twice, so a line is never cut into parts here.
    if reduction.passes == 0 or plan.parts > 1 or not has_lines(plan, 32, False):
        return
    job.softmax_by_lines = reduction.per_value and job.encoding == kLanes32
    # Lines spare a short group its row of states. In a long one, only a plain sum gains by them,
    # and less than by a kernel that decodes as it goes.
    cdef bint plain_sum = (
        stored == kLanes32 and reduction.passes == 1 and job.reducers[0].add_band[<int>kLanes32]
    )
    if (plan.rows < SHORT_LINE or plain_sum) and has_line_kernels(reduction, kernels):
        for number in range(reduction.passes):
            job.lines[number] = job.reducers[number].lines[<int>job.encoding]


cdef inline void plan_band(Job* job, const Format* stored, const CastMode* cast_mode) noexcept:
    """Lets a few rows give their results at once, if a kernel does that."""
    cdef const Reduction* reduction = job.reduction
    cdef const Grouping* plan = &job.grouping
    cdef const Reducer* reducer = job.reducers[0]
    cdef int encoding = encoding_for(job, reducer)
    job.band = NULL
    if reduction.passes != 1 or plan.copies > 1 or not 2 <= plan.rows <= <int64_t>kBand:
        return
    if reducer.finish_band[encoding]:
        job.band, job.band_writer = reducer.finish_band[encoding], job.writer
    elif reducer.add_band[encoding] and reduction.stages[0].settings.divisor == 1:
        job.band = reducer.add_band[encoding]
        open_writer(&job.band_writer, &plan.out, reduction.carrier, stored, cast_mode)


cdef inline void plan_kernels(
    Job* job, const ReductionKernels* kernels, Array source, Array out, const CastMode* cast_mode,
    bint searches,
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
    # A misfit is reported in the format of `reduction.result`.
    if cast_mode.overflow != kRaise and plan_codes(job, kernels, searches):
        open_reader(&job.reader, &plan.source, job.format, job.format, job.format)
        result = result if searches else reduction.found
    else:
        cast = reduction.cast if reduction.cast else job.format
        open_reader(&job.reader, &plan.source, job.format, cast, reduction.carrier)
        plan_values(job, kernels)
    open_writer(&job.writer, &plan.out, result, &out.dtype.format, cast_mode)
    plan_band(job, &out.dtype.format, cast_mode)
    job.in_place = job.format.bits % 8 == 0 and plan.row_stride != 0 and (
        plan.copies == 1 or plan.row_stride == plan.columns * job.format.bits
    )
