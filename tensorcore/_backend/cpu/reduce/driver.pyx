# kernels: reduce
"""The outer loops of reductions, scans and softmax, which share units of work among threads."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from tensorcore._backend.cast_mode cimport CastMode
from tensorcore._backend.cpu.cast.conversion cimport TILE
from tensorcore._backend.cpu.reduce.axes cimport Grouping, Unit, plan_grouping, unit_at
from tensorcore._backend.cpu.reduce.kernel_choice cimport choose_kernels, has_line_kernels
from tensorcore._backend.cpu.reduce.kernels cimport (
    Encoding, Reducer, Reduction, ReductionKernels, Rows, Stage, States, kArgLeast, kColumnTile,
    kIntegerArgLeast, kMaxSlots,
)
from tensorcore._backend.cpu.reduce.loaders cimport place_for, store_run
from tensorcore._backend.cpu.reduce.rows cimport (
    PITCH, Job, Workspace, copy_rows, cover, encoding_for, fetch_lines, fetch_rows, line_of,
)
from tensorcore._backend.cpu.runtime cimport ISA, Isa, run_briefly, run_chunks
from tensorcore._backend.plans.reduce cimport PreparedReduction, ReductionPlan
from tensorcore._core.array cimport Array
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting
from tensorcore._dtypes.descriptor cimport DType

from tensorcore._backend.cpu.reduce.code_orders import ORDERS
from tensorcore._backend.overflow import Overflowed


cdef extern from "kernels/reduce/table.h" namespace "tc" nogil:
    const ReductionKernels* reduction_kernels(Isa isa)


cdef const ReductionKernels* kernels = reduction_kernels(ISA)

# In the order of the C enums.
cdef tuple METHODS = (
    "sum", "magnitude_sum", "compensated_sum", "integer_sum", "count", "product", "integer_product",
    "least", "integer_least", "arg_least", "integer_arg_least", "squares", "scaled_squares",
    "powers", "exponentials",
)
cdef tuple ORDER_KINDS = ("narrow8", "narrow16", "integer32", "integer64", "float32", "float64")

cdef enum:
    BRIEF = 16 * TILE  # values that are not worth releasing the GIL for
    THREADS_FROM = 64 * TILE

cdef double ZEROS[PITCH]

# Tests turn this off, to compare the kernels that decode as they go with those that do not.
cdef bint fusing = True


def set_fusing(bint enabled):
    global fusing
    fusing = enabled


cdef inline States states_in(double* slots) noexcept nogil:
    return States(<uint8_t*>slots, PITCH * sizeof(double))


cdef inline States advanced(const Job* job, States states, int64_t columns) noexcept nogil:
    return States(states.data + columns * job.reducers[0].width, states.pitch)


cdef inline void open_rows(
    const Job* job, Workspace* space, const Stage* stage, const Unit* unit, Rows* rows
) noexcept nogil:
    cdef const Grouping* plan = &job.grouping
    rows.format, rows.factors = job.format, space.repeated[1]
    rows.centres = &space.repeated[0][0] if stage.settings.centred else &ZEROS[0]
    rows.columns, rows.index_stride = plan.copies * unit.columns, plan.copies * plan.width


cdef void accumulate_rows(
    const Job* job, Workspace* space, int number, const Unit* unit, int64_t group, int64_t row,
    int64_t stop, States lanes,
) noexcept nogil:
    """Takes one group's rows up to `stop` into fresh states."""
    cdef const Stage* stage = &job.reduction.stages[number]
    cdef const Reducer* reducer = job.reducers[number]
    cdef Encoding encoding = encoding_for(job, reducer)
    cdef Rows rows
    open_rows(job, space, stage, unit, &rows)
    reducer.start(&stage.settings, lanes, rows.columns)
    while row < stop:
        row += fetch_rows(job, space, encoding, unit, group, row, stop, &rows)
        reducer.accumulate[<int>encoding](&stage.settings, &rows, lanes)


cdef void emit(
    const Job* job, Workspace* space, const Unit* unit, int64_t group, int64_t row, int64_t stop
) noexcept nogil:
    """Writes a result for each value of one group's rows up to `stop`."""
    cdef const Grouping* plan = &job.grouping
    cdef const Stage* stage = &job.reduction.stages[job.reduction.passes // 2]
    cdef const Reducer* reducer = job.reducers[job.reduction.passes // 2]
    cdef States lanes = states_in(space.lanes)
    cdef int64_t n, i, start
    cdef bint whole = plan.tiles == 1
    cdef Rows rows
    open_rows(job, space, stage, unit, &rows)
    reducer.start(&stage.settings, lanes, rows.columns)
    while row < stop:
        start = (group * plan.rows + row) * plan.columns + unit.column
        n = copy_rows(job, space, job.encoding, unit, start, stop - row, &rows)
        cover(plan, &rows, row, n)
        row += n
        reducer.emit[<int>job.encoding](&stage.settings, &rows, lanes, <uint8_t*>space.emitted)
        for i in range(1 if whole else n):
            store_run(
                &job.storer, start + i * plan.columns, n * plan.columns if whole else unit.columns,
                <uint8_t*>space.emitted + i * rows.stride, &space.overflowed,
            )


cdef bint reduce_row_blocks(const Job* job, Workspace* space, const Unit* unit) noexcept nogil:
    """Writes the results of groups of one row block each. False if a total overflows float32."""
    cdef const Grouping* plan = &job.grouping
    cdef Encoding encoding = encoding_for(job, job.reducers[0])
    cdef int64_t group, first = first_result(plan, unit), n = unit.groups * unit.columns
    cdef uint8_t* place = NULL
    if unit.columns % kColumnTile == 0:
        place = place_for(&job.block_storer, first, n)
    cdef uint8_t* totals = place if place else <uint8_t*>space.totals
    cdef float total
    cdef double widened
    cdef Rows rows
    open_rows(job, space, &job.reduction.stages[0], unit, &rows)
    for group in range(unit.groups):
        fetch_rows(job, space, encoding, unit, unit.group + group, 0, plan.rows, &rows)
        results = totals + job.block_storer.width * group * unit.columns
        if not job.block(&job.reduction.stages[0].settings, &rows, results):
            return False
    if place == NULL:
        earlier = space.overflowed.position
        store_run(&job.block_storer, first, n, totals, &space.overflowed)
        # An overflow is reported in the plan's result format, float64, as on the general path.
        if space.overflowed.position != earlier and job.block_storer.width != job.storer.width:
            memcpy(&total, space.overflowed.value, sizeof(total))
            widened = total
            memcpy(space.overflowed.value, &widened, sizeof(widened))
    return True


cdef void repeat(double* to, const double* found, int64_t columns, int64_t copies) noexcept nogil:
    """Repeats a group's results for each copy, and on to the end of the last column tile."""
    cdef int64_t i, lanes = copies * columns
    cdef double first = found[0]
    if columns == 1 and copies <= kColumnTile:
        for i in range(kColumnTile):
            to[i] = first
        return
    memcpy(to, found, columns * sizeof(double))
    while columns < lanes:
        memcpy(to + columns, to, columns * sizeof(double))
        columns *= 2
    for i in range(lanes, lanes + kColumnTile):
        to[i] = first


cdef void softmax_lines(const Job* job, Workspace* space, const Unit* unit) noexcept nogil:
    cdef int64_t group, n = job.grouping.rows
    for group in range(unit.group, unit.group + unit.groups):
        kernels.softmax_line(<float*>line_of(job, space, group * n, n), n, <float*>space.emitted)
        store_run(&job.storer, group * n, n, space.emitted, &space.overflowed)


cdef void reduce_lines(
    const Job* job, Workspace* space, int number, const Unit* unit, int64_t row, int64_t n,
    const double* centres, States to,
) noexcept nogil:
    cdef int64_t done = 0
    cdef Rows rows
    rows.columns, rows.first_index = n, row
    while done < unit.groups:
        rows.centres = centres + done if number else &ZEROS[0]
        fetch_lines(job, space, unit.group + done, unit.groups - done, &rows)
        job.lines[number](&job.reduction.stages[number].settings, &rows, advanced(job, to, done))
        done += rows.count


cdef void reduce_part(
    const Job* job, Workspace* space, int number, const Unit* unit, int64_t part,
    const double* centres, States to,
) noexcept nogil:
    cdef const Grouping* plan = &job.grouping
    cdef int64_t group, row = part * plan.part_rows, stop = min(row + plan.part_rows, plan.rows)
    cdef States totals, lanes = states_in(space.lanes)
    if job.lines[number]:
        row = min(row, stop - kColumnTile)  # a short last part repeats values
        reduce_lines(job, space, number, unit, row, stop - row, centres, to)
        return
    for group in range(unit.groups):
        totals = advanced(job, to, group * unit.columns)
        if number:
            repeat(space.repeated[0], centres + group * unit.columns, unit.columns, plan.copies)
        # A kernel's last column tile runs past its columns, where other parts keep their states.
        if plan.copies == 1 and plan.parts == 1:
            accumulate_rows(job, space, number, unit, unit.group + group, row, stop, totals)
            continue
        accumulate_rows(job, space, number, unit, unit.group + group, row, stop, lanes)
        job.reducers[number].fold(
            &job.reduction.stages[number].settings, lanes, plan.copies, unit.columns, totals
        )


cdef void emit_part(
    const Job* job, Workspace* space, const Unit* unit, int64_t part, const double* first,
    const double* second,
) noexcept nogil:
    """Writes each value's result, given the unit's results from each pass."""
    cdef const Grouping* plan = &job.grouping
    cdef int64_t group, row = part * plan.part_rows, stop = min(row + plan.part_rows, plan.rows)
    for group in range(unit.groups):
        if job.reduction.passes:
            repeat(space.repeated[0], first + group * unit.columns, unit.columns, plan.copies)
            repeat(space.repeated[1], second + group * unit.columns, unit.columns, plan.copies)
        emit(job, space, unit, unit.group + group, row, stop)


cdef void write_results(
    const Job* job, Workspace* space, const Unit* unit, States totals, const double* centres
) noexcept nogil:
    """Finishes the states of the last pass, which may be those in `space.totals`."""
    cdef int last = job.reduction.passes - 1
    cdef int64_t first = first_result(&job.grouping, unit), n = unit.groups * unit.columns
    cdef uint8_t* place = place_for(&job.storer, first, n)
    cdef uint8_t* results = place if place else <uint8_t*>space.totals
    job.reducers[last].finish(&job.reduction.stages[last].settings, totals, centres, n, results)
    if place == NULL:
        store_run(&job.storer, first, n, results, &space.overflowed)


cdef inline int64_t first_result(const Grouping* plan, const Unit* unit) noexcept nogil:
    return unit.group * plan.columns + unit.column


cdef void run_unit(void* context, int64_t chunk, int worker) noexcept nogil:
    """Makes every pass over a unit, while its values are in the cache."""
    cdef const Job* job = <Job*>context
    cdef Workspace* space = &job.spaces[worker]
    cdef Unit unit = unit_at(&job.grouping, chunk)
    cdef States totals = states_in(space.totals)
    cdef const Reduction* reduction = job.reduction
    cdef int number
    if job.softmax_by_lines:
        softmax_lines(job, space, &unit)
        return
    if job.block and reduce_row_blocks(job, space, &unit):
        return
    for number in range(reduction.passes):
        reduce_part(job, space, number, &unit, 0, space.found[0], totals)
        if is_last(job, number):
            write_results(job, space, &unit, totals, space.found[0])
            return
        job.reducers[number].finish(
            &reduction.stages[number].settings, totals, space.found[0], unit.groups * unit.columns,
            <uint8_t*>space.found[number],
        )
    emit_part(job, space, &unit, 0, space.found[0], space.found[1])


cdef inline bint is_last(const Job* job, int number) noexcept nogil:
    """Whether this pass gives the output."""
    return number == job.reduction.passes - 1 and not job.reduction.per_value


cdef void run_part(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const Grouping* plan = &job.grouping
    cdef Unit unit = unit_at(plan, chunk % plan.units)
    cdef int64_t part = chunk // plan.units, first = first_result(plan, &unit)
    cdef States to = advanced(job, job.partials, part * plan.groups * plan.columns + first)
    cdef Workspace* space = &job.spaces[worker]
    if job.stage == job.reduction.passes:
        emit_part(job, space, &unit, part, job.found[0] + first, job.found[1] + first)
    else:
        reduce_part(job, space, job.stage, &unit, part, job.found[0] + first, to)


cdef void join_parts(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Grouping* plan = &job.grouping
    cdef const Stage* stage = &job.reduction.stages[job.stage]
    cdef const Reducer* reducer = job.reducers[job.stage]
    cdef int64_t first, results = plan.groups * plan.columns
    cdef Unit unit
    reducer.fold(&stage.settings, job.partials, plan.parts, results, job.partials)
    if is_last(job, job.stage):
        for chunk in range(plan.units):
            unit = unit_at(plan, chunk)
            first = first_result(plan, &unit)
            totals = advanced(job, job.partials, first)
            write_results(job, &job.spaces[worker], &unit, totals, job.found[0] + first)
    else:
        found = <uint8_t*>job.found[job.stage]
        reducer.finish(&stage.settings, job.partials, job.found[0], results, found)
    job.stage += 1


cdef int run_in_parts(Job* job, int threads) except -1:
    cdef int64_t results = job.grouping.groups * job.grouping.columns
    cdef int64_t chunks = job.grouping.units * job.grouping.parts
    cdef int64_t pitch = job.grouping.parts * results + PITCH - TILE
    cdef double* memory = <double*>checked(malloc((kMaxSlots + 2) * pitch * sizeof(double)))
    job.stage, job.partials = 0, States(<uint8_t*>(memory + 2 * pitch), pitch * sizeof(double))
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


@cython.final
cdef class CpuReduction(PreparedReduction):
    cdef Reduction reduction

    def __init__(self, ReductionPlan plan not None):
        cdef Stage* to
        cdef int number
        for number, stage in enumerate(plan.stages):
            to = &self.reduction.stages[number]
            to.method = METHODS.index(stage.method)
            to.settings.keep, to.settings.flip = stage.keep, stage.flip
            to.settings.power, to.settings.root = stage.power, stage.root
            to.settings.centred, to.settings.every = number > 0, stage.every
        self.reduction.passes = 0 if plan.is_scan else len(plan.stages)
        self.reduction.per_value = plan.per_value
        self.reduction.compute, self.reduction.result = &plan.compute.format, &plan.result.format
        if plan.cast is not None:
            self.reduction.cast = &plan.cast.format
        if order := plan.ranking and ORDERS[plan.ranking[0]](*plan.ranking[1:]):
            self.reduction.stages[0].settings.order = order.settings
            self.reduction.order_kind = ORDER_KINDS.index(order.kind)
            self.reduction.found = &(<DType?>order.found).format

    cdef run(
        self, Array source, Array out, uint64_t reduced, int64_t count, const double* divisors,
        const CastMode* cast_mode,
    ):
        cdef Reduction reduction = self.reduction
        cdef int number
        reduction.fused = fusing
        for number in range(2):
            reduction.stages[number].settings.count = count
            reduction.stages[number].settings.divisor = divisors[number]
        return run_reduction(&reduction, source, out, reduced, cast_mode)


cdef run_reduction(
    Reduction* reduction, Array source, Array out, uint64_t reduced, const CastMode* cast_mode
):
    cdef Job job
    cdef const Grouping* plan = &job.grouping
    cdef int worker, method = reduction.stages[0].method
    cdef bint ordered = method == kArgLeast or method == kIntegerArgLeast
    cdef bint lines = reduction.found != NULL or has_line_kernels(reduction, kernels)
    plan_grouping(&job.grouping, source, out, reduced, ordered, reduction.passes == 0, lines)
    job.reduction = reduction
    choose_kernels(&job, kernels, source, out, cast_mode, ordered)
    reduction.stages[0].settings.index_step = plan.width

    cdef int64_t values = plan.groups * max(plan.rows, 1) * plan.columns
    cdef int threads = 1
    if values >= THREADS_FROM:
        threads = min(setting(out.storage.device, THREADS), plan.units * plan.parts)
    cdef uint8_t* memory = <uint8_t*>checked(malloc(threads * sizeof(Workspace) + 64))
    job.spaces = <Workspace*>(memory + (-<size_t>memory & 63))
    for worker in range(threads):
        job.spaces[worker].overflowed.position = INT64_MAX
    try:
        if plan.parts > 1:
            run_in_parts(&job, threads)
        elif plan.units == 1 and values <= BRIEF:
            run_briefly(run_unit, &job)
        else:
            run_chunks(run_unit, &job, plan.units, threads)
        first = &job.spaces[0].overflowed
        for worker in range(1, threads):
            if job.spaces[worker].overflowed.position < first.position:
                first = &job.spaces[worker].overflowed
        if first.position != INT64_MAX:
            return Overflowed(first.position // out.dtype.bits, first.value[:sizeof(first.value)])
    finally:
        free(memory)
