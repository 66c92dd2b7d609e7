# A reduction in progress, and how its rows and lines come before the kernels.

from libc.stdint cimport int64_t, uint8_t, uint64_t

from tensorcore._backend.cpu.cast.conversion cimport TILE, container_bytes
from tensorcore._backend.cpu.reduce.axes cimport Grouping, Unit
from tensorcore._backend.cpu.reduce.loops cimport (
    Encoding, Lines, Reducer, Reduction, Rows, States, WholeBand, kBand, kStrip,
)
from tensorcore._backend.cpu.reduce.loaders cimport Overflowed, Reader, Writer, read_run
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator, gather, position_of
from tensorcore._dtypes.format cimport Format


cdef extern from *:
    int __builtin_ctzll(uint64_t x) nogil


cdef enum:
    PITCH = TILE + 72  # a tile with room for a last whole block, and off the same cache sets
    LINES_AT_ONCE = 4 * TILE  # values of short lines that are gathered together


cdef struct Workspace:
    double values[32 * TILE]  # a line, or a band of rows
    double emitted[32 * TILE]
    double lanes[5 * PITCH]  # the states that a kernel works on
    double totals[5 * PITCH]  # the folded states of a unit's results
    double found[2][PITCH]  # each pass's results for the unit
    double spread[2][PITCH]  # those of one group, for each copy of its columns
    Overflowed overflowed


cdef struct Job:
    const Reduction* reduction
    Grouping grouping
    Workspace* spaces

    const Format* format
    const uint8_t* end  # of the source's storage
    bint in_place  # whether the layout lets kernels read the source where it is
    Reader reader
    Writer writer
    const Reducer* reducers[2]  # of each stage
    Encoding encoding  # of what the reader gives
    Encoding stored  # of the source, if a kernel could decode it; else the same

    # Ways round the states, for some layouts.
    Lines lines[2]  # or NULL. That pass takes each group as one run
    bint softmax_by_lines
    WholeBand band  # or NULL. The rows are few enough to give their results at once
    Writer band_writer

    # Where rows are cut into parts: the pass in hand, each part's states, and the results so far.
    int stage
    States partials
    double* found[2]


cdef inline Encoding encoding_for(const Job* job, const Reducer* reducer) noexcept nogil:
    return job.stored if reducer.accumulate[<int>job.stored] else job.encoding


cdef inline void cover(const Grouping* plan, Rows* rows, int64_t row, int64_t n) noexcept nogil:
    """Counts n of a group's rows as the kernel sees them, with the copies side by side."""
    cdef int shift = __builtin_ctzll(plan.copies)
    rows.count, rows.tail = n >> shift, (n & (plan.copies - 1)) * plan.columns
    rows.first_index = row * plan.width


cdef inline bint find_in_place(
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


cdef inline int64_t copy_rows(
    const Job* job, Workspace* space, Encoding encoding, const Unit* unit, int64_t start,
    int64_t most, Rows* rows,
) noexcept nogil:
    """Brings whole bands, or the last rows, into the workspace. Gives the number of rows."""
    cdef const Grouping* plan = &job.grouping
    cdef bint decodes = encoding == job.encoding
    cdef int64_t size = job.reader.width if decodes else container_bytes(plan.source.bits)
    cdef int64_t i, n = min(most, kBand), runs = n, length = unit.columns
    cdef const StridedIterator* iterator = &plan.source
    cdef StridedIterator band
    rows.values, rows.stride = <uint8_t*>space.values, PITCH * size
    if plan.blocks == 1:
        n = min(most, kBand * plan.copies * max(1, TILE // 2 // rows.columns))
        runs, length, rows.stride = 1, n * plan.columns, rows.columns * size
    elif plan.row_stride and not (decodes and job.reader.converts) and not job.reduction.per_value:
        band.data, band.offset, band.bits = iterator.data, position_of(iterator, start), iterator.bits
        band.dims.ndim, band.dims.sizes[0], band.dims.sizes[1] = 2, n, length
        band.strides[0], band.strides[1] = plan.row_stride, iterator.bits
        gather(&band, 0, n * length, space.values)
        runs, rows.stride = 0, length * size
    for i in range(runs):
        to = <uint8_t*>space.values + i * rows.stride
        if decodes:
            read_run(&job.reader, start + i * plan.columns, length, to)
        else:
            gather(iterator, start + i * plan.columns, length, to)
    return n


cdef inline int64_t fetch_rows(
    const Job* job, Workspace* space, Encoding encoding, const Unit* unit, int64_t group,
    int64_t row, int64_t stop, Rows* rows,
) noexcept nogil:
    """Points at a group's next rows, in place if it can. Gives their number."""
    cdef const Grouping* plan = &job.grouping
    cdef int64_t n = 0, start = (group * plan.rows + row) * plan.columns + unit.column
    if job.in_place and (encoding != job.encoding or not job.reader.converts):
        n = stop - row
        if not find_in_place(job, rows, start, n, unit.columns):
            # The storage ends here. Whole bands that stop short of it can still be read in place.
            n = (n - 1) // (kBand * plan.copies) * (kBand * plan.copies)
            n = n if n and find_in_place(job, rows, start, n, unit.columns) else 0
    if n == 0:
        n = copy_rows(job, space, encoding, unit, start, stop - row, rows)
    cover(plan, rows, row, n)
    return n


cdef inline bint lines_in_place(const Job* job) noexcept nogil:
    return job.grouping.row_stride == 8 * job.reader.width == job.format.bits and (
        not job.reader.converts
    )


cdef inline const uint8_t* line_of(
    const Job* job, Workspace* space, int64_t start, int64_t n
) noexcept nogil:
    cdef const Grouping* plan = &job.grouping
    if lines_in_place(job):
        return plan.source.data + (position_of(&plan.source, start) >> 3)
    read_run(&job.reader, start, n, space.values)
    return <uint8_t*>space.values


cdef inline void fetch_lines(
    const Job* job, Workspace* space, int64_t group, int64_t most, Rows* rows
) noexcept nogil:
    """Points at the lines of the next `count` groups, each from `first_index` on."""
    cdef const Grouping* plan = &job.grouping
    cdef const StridedIterator* iterator = &plan.source
    rows.count, rows.stride = 1, plan.rows * job.reader.width
    if not lines_in_place(job):
        if plan.parts == 1:
            rows.count = min(most, max(1, LINES_AT_ONCE // rows.columns))
    elif iterator.dims.ndim == 1:
        rows.count = most
    elif iterator.dims.ndim == 2 and iterator.dims.sizes[1] == plan.rows:
        rows.count, rows.stride = most, iterator.strides[0] >> 3
    cdef int64_t start = group * plan.rows + rows.first_index
    rows.values = line_of(job, space, start, rows.count * rows.columns)
