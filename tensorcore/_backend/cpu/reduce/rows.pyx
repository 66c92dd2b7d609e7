"""Gives the kernels their rows and lines: in place if possible, and else through a workspace."""

from tensorcore._backend.cpu.cast.conversion cimport container_bytes
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator, gather, position_of
from tensorcore._backend.cpu.reduce.kernels cimport kColumnTile, kRowBlock
from tensorcore._backend.cpu.reduce.loaders cimport load_run

cdef enum:
    LINES_AT_ONCE = 4 * TILE  # values of short lines that are gathered together


cdef inline bint find_in_place(
    const Job* job, Rows* rows, int64_t start, int64_t n, int64_t columns
) noexcept nogil:
    """Points at n rows in the source, unless the last column tile would leave the storage."""
    cdef const Grouping* plan = &job.grouping
    rows.values = plan.source.data + (position_of(&plan.source, start) >> 3)
    rows.stride = plan.copies * plan.row_stride >> 3
    cdef int64_t reach = (n - 1) * max(plan.row_stride, 0) + columns * plan.source.bits
    if rows.columns % kColumnTile or n & (plan.copies - 1):
        reach += kColumnTile * plan.source.bits
    return reach >> 3 <= job.end - rows.values


cdef int64_t copy_rows(
    const Job* job, Workspace* space, Encoding encoding, const Unit* unit, int64_t start,
    int64_t most, Rows* rows,
) noexcept nogil:
    """Brings whole row blocks, or the last rows, into the workspace. Gives the number of rows."""
    cdef const Grouping* plan = &job.grouping
    cdef bint decodes = encoding == job.encoding
    cdef int64_t size = job.loader.width if decodes else container_bytes(plan.source.bits)
    cdef int64_t i, n = min(most, kRowBlock), runs = n, length = unit.columns
    cdef const StridedIterator* iterator = &plan.source
    cdef StridedIterator block
    rows.values, rows.stride = <uint8_t*>space.values, PITCH * size
    if plan.tiles == 1:
        n = min(most, kRowBlock * plan.copies * max(1, TILE // 2 // rows.columns))
        runs, length, rows.stride = 1, n * plan.columns, rows.columns * size
    elif plan.row_stride and not (decodes and job.loader.converts) and not job.reduction.per_value:
        block.data, block.offset = iterator.data, position_of(iterator, start)
        block.bits, block.dims.ndim = iterator.bits, 2
        block.dims.sizes[0], block.dims.sizes[1] = n, length
        block.strides[0], block.strides[1] = plan.row_stride, iterator.bits
        gather(&block, 0, n * length, space.values)
        runs, rows.stride = 0, length * size
    for i in range(runs):
        to = <uint8_t*>space.values + i * rows.stride
        if decodes:
            load_run(&job.loader, start + i * plan.columns, length, to)
        else:
            gather(iterator, start + i * plan.columns, length, to)
    return n


cdef int64_t fetch_rows(
    const Job* job, Workspace* space, Encoding encoding, const Unit* unit, int64_t group,
    int64_t row, int64_t stop, Rows* rows,
) noexcept nogil:
    """Points at a group's next rows, in place if it can. Gives their number."""
    cdef const Grouping* plan = &job.grouping
    cdef int64_t n = 0, start = (group * plan.rows + row) * plan.columns + unit.column
    if job.in_place and (encoding != job.encoding or not job.loader.converts):
        n = stop - row
        if not find_in_place(job, rows, start, n, unit.columns):
            # The storage ends here. Row blocks that stop short of it can still be read in place.
            n = (n - 1) // (kRowBlock * plan.copies) * (kRowBlock * plan.copies)
            n = n if n and find_in_place(job, rows, start, n, unit.columns) else 0
    if n == 0:
        n = copy_rows(job, space, encoding, unit, start, stop - row, rows)
    cover(plan, rows, row, n)
    return n


cdef inline bint lines_in_place(const Job* job) noexcept nogil:
    return job.grouping.row_stride == 8 * job.loader.width == job.format.bits and (
        not job.loader.converts
    )


cdef const uint8_t* line_of(
    const Job* job, Workspace* space, int64_t start, int64_t n
) noexcept nogil:
    cdef const Grouping* plan = &job.grouping
    if lines_in_place(job):
        return plan.source.data + (position_of(&plan.source, start) >> 3)
    load_run(&job.loader, start, n, space.values)
    return <uint8_t*>space.values


cdef void fetch_lines(
    const Job* job, Workspace* space, int64_t group, int64_t most, Rows* rows
) noexcept nogil:
    """Points at the lines of the next `count` groups, each from `first_index` on."""
    cdef const Grouping* plan = &job.grouping
    cdef const StridedIterator* iterator = &plan.source
    rows.count, rows.stride = 1, plan.rows * job.loader.width
    if not lines_in_place(job):
        if plan.parts == 1:
            rows.count = min(most, max(1, LINES_AT_ONCE // rows.columns))
    elif iterator.dims.ndim == 1:
        rows.count = most
    elif iterator.dims.ndim == 2 and iterator.dims.sizes[1] == plan.rows:
        rows.count, rows.stride = most, iterator.strides[0] >> 3
    cdef int64_t start = group * plan.rows + rows.first_index
    rows.values = line_of(job, space, start, rows.count * rows.columns)
