"""The loop under reductions, scans and softmax: rows of values merge into a row of states."""

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from tensorcore._core.array cimport Array
from tensorcore._cpu.conversion cimport TILE
from tensorcore._cpu.grouping cimport Grouping, Unit, plan_grouping, unit_at
from tensorcore._cpu.reduction_ports cimport (
    Misfit, Reader, Writer, open_reader, open_writer, read_run, write_run,
)
from tensorcore._cpu.runtime cimport ISA, Isa, run_briefly, run_chunks
from tensorcore._cpu.tiles cimport Narrowing
from tensorcore._cpu.walk cimport position_of
from tensorcore._dtypes.format cimport Format, kFloat, kIeee


cdef extern from "kernels/reduction/table.h" namespace "tc" nogil:
    const ReductionKernels* reduction_kernels(Isa isa)


cdef extern from *:
    int __builtin_ctzll(uint64_t x) nogil


cdef const ReductionKernels* kernels = reduction_kernels(ISA)
cdef const Reducer* methods = &kernels.methods[0]

# In the order of the C enum.
METHODS = (
    "sum", "magnitude_sum", "compensated_sum", "integer_sum", "count", "product", "integer_product",
    "least", "integer_least", "arg_least", "integer_arg_least", "squares", "scaled_squares",
    "powers", "exponentials",
)

cdef enum:
    PITCH = TILE + 72  # a tile with room for a last whole block, and off the same cache sets
    BRIEF = 16 * TILE  # values that are not worth releasing the GIL for
    THREADS_FROM = 64 * TILE
    LONGEST_LINE = 64 * TILE  # float32 values, which fill a workspace and stay in the cache

cdef double ZEROS[PITCH]


cdef struct Workspace:
    double values[32 * TILE]  # a line, or a band of rows
    double emitted[32 * TILE]
    double lanes[5 * PITCH]  # the states that a kernel works on
    double totals[5 * PITCH]  # the folded states of a unit's results
    double found[2][PITCH]  # each pass's results for the unit
    double spread[2][PITCH]  # those of one group, for each copy of its columns
    Misfit misfit


cdef struct Job:
    const Reduction* reduction
    Grouping grouping
    Workspace* spaces

    const Format* format
    const uint8_t* end  # of the source's storage
    bint in_place  # whether the layout lets kernels read the source where it is
    Reader reader
    Writer writer
    Encoding encoding  # of the carrier
    Encoding stored  # of the source, if a kernel could decode it; else the carrier's
    bint by_lines  # whether the first pass takes each group as one run

    # Where rows are cut into parts: the pass in hand, each part's states, and the results so far.
    int stage
    States partials
    double* found[2]


cdef Encoding encoding_of(const Format* format, const Format* carrier) noexcept nogil:
    """kLanes32 where no kernel decodes the format to this 32-bit carrier."""
    cdef bint ieee = format.specials == kIeee
    if (format.kind == kFloat) != (carrier.kind == kFloat):
        return kLanes32
    if format.kind != kFloat:
        return kLanes32 if format.bits != 8 else kInt8 if format.is_signed else kUint8
    if format.bits == 16 and format.is_signed and ieee:
        if format.mantissa_bits == 7 and format.bias == 127:
            return kBfloat16
        if format.mantissa_bits == 10 and format.bias == 15:
            return kFloat16
    if format.bits == 8 and format.is_signed and format.exponent_bits < 5 + ieee:
        return kSmallFloat if format.bias > -100 else kLanes32
    return kLanes32


cdef inline void cover(const Grouping* plan, Rows* rows, int64_t row, int64_t n) noexcept nogil:
    """Counts n of a group's rows as the kernel sees them, with the copies side by side."""
    cdef int shift = __builtin_ctzll(plan.copies)
    rows.count, rows.tail = n >> shift, (n & (plan.copies - 1)) * plan.columns
    rows.first_index = row * plan.width


cdef bint find_in_place(
    const Job* job, Rows* rows, int64_t start, int64_t n, int64_t columns
) noexcept nogil:
    """Points at n rows in the source, unless a kernel's last strip would leave the storage."""
    cdef const Grouping* plan = &job.grouping
    rows.values = plan.source.data + (position_of(&plan.source, start) >> 3)
    rows.stride = plan.copies * plan.row_stride >> 3
    cdef int64_t reach = (n - 1) * max(plan.row_stride, 0) + columns * plan.source.bits
    if rows.columns % kStrip or n & (plan.copies - 1):
        reach += kStrip * plan.source.bits
    return reach >> 3 <= job.end - rows.values


cdef void sweep(
    const Job* job, Workspace* space, const Stage* stage, bint emitting, const Unit* unit,
    int64_t group, int64_t row, int64_t stop,
) noexcept nogil:
    """Takes one group's rows up to `stop` into `space.lanes`, or emits their results."""
    cdef const Grouping* plan = &job.grouping
    cdef const Reducer* reducer = &methods[stage.method]
    cdef States lanes = States(&space.lanes[0], PITCH)
    cdef int64_t n, i, start, size = job.reduction.carrier.bits >> 3
    cdef bint whole = plan.blocks == 1
    cdef Rows rows
    rows.format, rows.factors = job.format, space.spread[1]
    rows.centres = &space.spread[0][0] if stage.settings.centred else &ZEROS[0]
    rows.columns, rows.index_stride = plan.copies * unit.columns, plan.copies * plan.width
    reducer.start(&stage.settings, lanes, rows.columns)

    cdef bint fused = job.stored != job.encoding and reducer.accumulate[<int>job.stored] != NULL
    cdef bint as_stored = job.in_place and (fused or job.reader.decode.length == 0)
    if as_stored and not emitting and row < stop:
        start = (group * plan.rows + row) * plan.columns + unit.column
        n = stop - row
        if not find_in_place(job, &rows, start, n, unit.columns):
            # The storage ends here. Whole bands that stop short of it can still be read in place.
            n = (n - 1) // (kBand * plan.copies) * (kBand * plan.copies)
            n = n if n and find_in_place(job, &rows, start, n, unit.columns) else 0
        cover(plan, &rows, row, n)
        reducer.accumulate[<int>job.stored](&stage.settings, &rows, lanes)
        row += n

    while row < stop:
        start = (group * plan.rows + row) * plan.columns + unit.column
        rows.values = <uint8_t*>space.values
        if whole:
            n = min(stop - row, kBand * plan.copies * max(1, TILE // 2 // rows.columns))
            rows.stride = rows.columns * size
            read_run(&job.reader, start, n * plan.columns, space.values)
        else:
            n, rows.stride = min(stop - row, kBand), PITCH * size
            for i in range(n):
                read_run(
                    &job.reader, start + i * plan.columns, unit.columns,
                    <uint8_t*>space.values + i * rows.stride,
                )
        cover(plan, &rows, row, n)
        row += n
        if not emitting:
            reducer.accumulate[<int>job.encoding](&stage.settings, &rows, lanes)
            continue
        reducer.emit[<int>job.encoding](&stage.settings, &rows, lanes, <uint8_t*>space.emitted)
        for i in range(1 if whole else n):
            write_run(
                &job.writer, start + i * plan.columns, n * plan.columns if whole else unit.columns,
                <uint8_t*>space.emitted + i * rows.stride, &space.misfit,
            )


cdef void spread(double* to, const double* found, int64_t columns, int64_t copies) noexcept nogil:
    """Repeats a group's results for each copy, and on to the end of the last strip."""
    cdef int64_t i, lanes = copies * columns
    cdef double first = found[0]
    if columns == 1 and copies <= kStrip:
        for i in range(kStrip):
            to[i] = first
        return
    memcpy(to, found, columns * sizeof(double))
    while columns < lanes:
        memcpy(to + columns, to, columns * sizeof(double))
        columns *= 2
    for i in range(lanes, lanes + kStrip):
        to[i] = first


cdef const float* line_of(
    const Job* job, Workspace* space, int64_t start, int64_t n
) noexcept nogil:
    cdef const Grouping* plan = &job.grouping
    if plan.row_stride == 32 and job.reader.decode.length == 0:
        return <float*>(plan.source.data + (position_of(&plan.source, start) >> 3))
    read_run(&job.reader, start, n, space.values)
    return <float*>space.values


cdef void softmax_lines(const Job* job, Workspace* space, const Unit* unit) noexcept nogil:
    cdef int64_t group, n = job.grouping.rows
    for group in range(unit.group, unit.group + unit.groups):
        line = line_of(job, space, group * n, n)
        kernels.softmax_line(&job.reduction.stages[0].settings, line, n, <float*>space.emitted)
        write_run(&job.writer, group * n, n, space.emitted, &space.misfit)


cdef void reduce_part(
    const Job* job, Workspace* space, int number, const Unit* unit, int64_t part,
    const double* centres, States to,
) noexcept nogil:
    cdef const Grouping* plan = &job.grouping
    cdef const Stage* stage = &job.reduction.stages[number]
    cdef int64_t group, row = part * plan.part_rows, stop = min(row + plan.part_rows, plan.rows)
    for group in range(unit.groups):
        if job.by_lines and number == 0:
            row = min(row, stop - kStrip)  # a short last part repeats values
            line = line_of(job, space, (unit.group + group) * plan.rows + row, stop - row)
            methods[stage.method].line(
                &stage.settings, line, stop - row, row, States(to.data + group, to.pitch)
            )
            continue
        if number:
            spread(space.spread[0], centres + group * unit.columns, unit.columns, plan.copies)
        sweep(job, space, stage, False, unit, unit.group + group, row, stop)
        methods[stage.method].fold(
            &stage.settings, States(&space.lanes[0], PITCH), plan.copies, unit.columns,
            States(to.data + group * unit.columns, to.pitch),
        )


cdef void write_part(
    const Job* job, Workspace* space, const Unit* unit, int64_t part, const double* first,
    const double* second,
) noexcept nogil:
    """Writes the output, given the unit's results from each pass."""
    cdef const Grouping* plan = &job.grouping
    cdef int passes = job.reduction.passes
    cdef int64_t group, row = part * plan.part_rows, stop = min(row + plan.part_rows, plan.rows)
    if not job.reduction.per_value:
        write_run(
            &job.writer, first_result(plan, unit), unit.groups * unit.columns,
            second if passes == 2 else first, &space.misfit,
        )
        return
    cdef const Stage* stage = &job.reduction.stages[passes // 2]
    for group in range(unit.groups):
        if passes:
            spread(space.spread[0], first + group * unit.columns, unit.columns, plan.copies)
            spread(space.spread[1], second + group * unit.columns, unit.columns, plan.copies)
        sweep(job, space, stage, True, unit, unit.group + group, row, stop)


cdef inline int64_t first_result(const Grouping* plan, const Unit* unit) noexcept nogil:
    return unit.group * plan.columns + unit.column


cdef void run_unit(void* context, int64_t chunk, int worker) noexcept nogil:
    """Makes every pass over a unit, while its values are in the cache."""
    cdef const Job* job = <Job*>context
    cdef Workspace* space = &job.spaces[worker]
    cdef Unit unit = unit_at(&job.grouping, chunk)
    cdef States totals = States(&space.totals[0], PITCH)
    cdef const Stage* stage
    cdef int number
    if job.by_lines and job.reduction.per_value:
        softmax_lines(job, space, &unit)
        return
    for number in range(job.reduction.passes):
        stage = &job.reduction.stages[number]
        reduce_part(job, space, number, &unit, 0, space.found[0], totals)
        methods[stage.method].finish(
            &stage.settings, totals, space.found[0], unit.groups * unit.columns, space.found[number]
        )
    write_part(job, space, &unit, 0, space.found[0], space.found[1])


cdef void run_part(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const Grouping* plan = &job.grouping
    cdef bint writing = job.stage == job.reduction.passes
    cdef Unit unit = unit_at(plan, chunk % plan.units)
    cdef int64_t part = chunk // plan.units, first = first_result(plan, &unit)
    cdef States to = job.partials
    cdef Workspace* space = &job.spaces[worker]
    if writing:
        write_part(job, space, &unit, part, job.found[0] + first, job.found[1] + first)
    else:
        to.data += part * plan.groups * plan.columns + first
        reduce_part(job, space, job.stage, &unit, part, job.found[0] + first, to)


cdef void join_parts(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Stage* stage = &job.reduction.stages[job.stage]
    cdef const Reducer* reducer = &methods[stage.method]
    cdef int64_t results = job.grouping.groups * job.grouping.columns
    reducer.fold(&stage.settings, job.partials, job.grouping.parts, results, job.partials)
    reducer.finish(&stage.settings, job.partials, job.found[0], results, job.found[job.stage])
    job.stage += 1
    if job.stage == job.reduction.passes and not job.reduction.per_value:
        for chunk in range(job.grouping.units):
            run_part(context, chunk, worker)


cdef int run_in_parts(Job* job, int threads) except -1:
    cdef int64_t results = job.grouping.groups * job.grouping.columns
    cdef int64_t chunks = job.grouping.units * job.grouping.parts
    cdef int64_t pitch = job.grouping.parts * results + PITCH - TILE
    cdef double* memory = <double*>checked(malloc((kMaxSlots + 2) * pitch * sizeof(double)))
    job.stage, job.partials = 0, States(memory + 2 * pitch, pitch)
    job.found[0], job.found[1] = memory, memory + pitch
    try:
        while job.stage < job.reduction.passes:
            run_chunks(run_part, job, chunks, threads)
            run_briefly(join_parts, job)
        if job.reduction.per_value:
            run_chunks(run_part, job, chunks, threads)
    finally:
        free(memory)
    return 0


cdef void* checked(void* memory) except NULL:
    if memory == NULL:
        raise MemoryError("cannot allocate a reduction's workspace")
    return memory


cdef bint goes_by_lines(const Job* job) noexcept:
    cdef const Reduction* reduction = job.reduction
    cdef const Grouping* plan = &job.grouping
    cdef const Reducer* first = &methods[reduction.stages[0].method]
    if not (reduction.passes and first.line and job.encoding == kLanes32):
        return False
    # A kernel that decodes as it goes saves more than a line does.
    cdef bint fuses = first.accumulate[<int>kBfloat16] != NULL and not reduction.per_value
    if fuses and encoding_of(job.format, reduction.carrier) != kLanes32:
        return False
    # Only a search can take a value twice, and gives the same bits however it is cut.
    if plan.parts > 1 and (reduction.stages[0].method == kSum or reduction.passes > 1):
        return False
    return plan.columns == 1 and kStrip <= plan.part_rows <= <int64_t>LONGEST_LINE


cdef void plan_formats(Job* job, Array source, Array out, const Narrowing* narrowing) noexcept:
    cdef const Reduction* reduction = job.reduction
    cdef const Grouping* plan = &job.grouping
    cdef const Format* cast = reduction.cast if reduction.cast else &source.dtype.format
    job.format, job.end = &source.dtype.format, source.storage.data + source.storage.nbytes
    open_reader(&job.reader, &plan.source, job.format, cast, reduction.carrier)
    open_writer(&job.writer, &plan.out, reduction.result, &out.dtype.format, narrowing)
    job.stored = job.encoding = kLanes64 if reduction.carrier.bits == 64 else kLanes32
    if job.encoding == kLanes32 and reduction.fused:
        job.stored = encoding_of(job.format, reduction.carrier)
    job.in_place = job.reader.cast.length == 0 and plan.row_stride != 0 and (
        plan.copies == 1 or plan.row_stride == plan.columns * job.format.bits
    )
    job.by_lines = goes_by_lines(job)


cdef bint run_reduction(
    Reduction* reduction, Array source, Array out, uint64_t reduced, const Narrowing* narrowing,
    int threads, Misfit* misfit,
) except -1:
    """False if a result does not fit under kRaise. Both arrays are of real scalars."""
    cdef Job job
    cdef const Grouping* plan = &job.grouping
    cdef int worker, method = reduction.stages[0].method
    cdef bint ordered = method == kArgLeast or method == kIntegerArgLeast
    plan_grouping(&job.grouping, source, out, reduced, ordered, reduction.passes == 0)
    job.reduction = reduction
    plan_formats(&job, source, out, narrowing)
    reduction.stages[0].settings.index_step = plan.width

    cdef int64_t values = plan.groups * max(plan.rows, 1) * plan.columns
    threads = min(threads, plan.units * plan.parts) if values >= THREADS_FROM else 1
    cdef uint8_t* memory = <uint8_t*>checked(malloc(threads * sizeof(Workspace) + 64))
    job.spaces = <Workspace*>(memory + (-<size_t>memory & 63))
    for worker in range(threads):
        job.spaces[worker].misfit.position = INT64_MAX
    try:
        if plan.parts > 1:
            run_in_parts(&job, threads)
        elif plan.units == 1 and values <= BRIEF:
            run_briefly(run_unit, &job)
        else:
            run_chunks(run_unit, &job, plan.units, threads)
        misfit.position = INT64_MAX
        for worker in range(threads):
            if job.spaces[worker].misfit.position < misfit.position:
                misfit[0] = job.spaces[worker].misfit
    finally:
        free(memory)
    return misfit.position == INT64_MAX
