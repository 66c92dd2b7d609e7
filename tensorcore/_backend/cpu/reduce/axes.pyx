"""Arranges a reduction's axes to follow memory, and cuts it into units of work.

The cuts depend on the shape and strides alone, so every thread count adds in the same order.
"""

from libc.stdint cimport INT64_MAX
from libc.stdlib cimport llabs

from tensorcore._backend.cpu.cast.conversion cimport TILE
from tensorcore._backend.cpu.iterator.strided cimport merge_axes
from tensorcore._core.array cimport MAX_AXES

cdef enum:
    STATES = 32  # the fewest states that are kept side by side, a multiple of any vector
    # Groups of fewer values are gathered side by side.
    SMALL_GROUP = 80
    SMALL_LINE = 32
    NARROW_UNIT = 256  # columns
    UNIT_VALUES = 32 * TILE
    ENOUGH_UNITS = 128
    STREAM_FROM_BITS = 1 << 27  # of a group, which is then unlikely to be in the cache
    PART_ROWS = 64  # a part's rows are a multiple of PART_ROWS * copies


cdef struct Axes:
    int length
    int indices[MAX_AXES]
    int64_t size


cdef inline int64_t spacing(Array array, int axis) noexcept:
    return llabs(array.strides[axis]) if array.strides[axis] else INT64_MAX


cdef void add_axis(Axes* axes, Array array, int axis, bint by_spacing) noexcept:
    cdef int at = axes.length
    while by_spacing and at and spacing(array, axes.indices[at - 1]) < spacing(array, axis):
        axes.indices[at] = axes.indices[at - 1]
        at -= 1
    axes.indices[at] = axis
    axes.length += 1
    axes.size *= array.dims.sizes[axis]


cdef void start_in_order(StridedIterator* it, Array array, const Axes* axes, int kinds) noexcept:
    cdef int kind, at, axis
    it.data, it.offset, it.bits = array.storage.data, array.offset, array.dtype.bits
    it.dims.ndim = 0
    for kind in range(kinds):
        for at in range(axes[kind].length):
            axis = axes[kind].indices[at]
            it.dims.sizes[it.dims.ndim] = array.dims.sizes[axis]
            it.strides[it.dims.ndim] = array.strides[axis]
            it.dims.ndim += 1
    merge_axes(it)


cdef int64_t even_stride(Array array, const Axes* axes) noexcept:
    """The stride at which these axes run as one, or 0."""
    cdef StridedIterator iterator
    start_in_order(&iterator, array, axes, 1)
    return iterator.strides[0] if iterator.dims.ndim == 1 else 0


cdef inline int64_t ceiling(int64_t a, int64_t b) noexcept nogil:
    return (a + b - 1) // b


cdef void plan_grouping(
    Grouping* plan, Array source, Array out, uint64_t reduced, bint ordered, bint sequential,
    bint has_lines,
) noexcept:
    """`reduced` has a bit per axis. `out` is not empty, and has the source's axes.

    `ordered` keeps the rows in row-major order, and `sequential` takes them one by one.
    `has_lines` says that there is a kernel for groups of one column.
    """
    cdef Axes axes[3]  # groups, rows and columns
    cdef int axis, kind
    cdef int64_t nearest = INT64_MAX, inner = 1
    for kind in range(3):
        axes[kind].length, axes[kind].size = 0, 1
    for axis in range(source.dims.ndim):
        if reduced >> axis & 1 and source.dims.sizes[axis] != 1:
            add_axis(&axes[1], source, axis, not ordered)
            nearest = min(nearest, spacing(source, axis))
    for axis in range(source.dims.ndim):
        if not reduced >> axis & 1 and spacing(source, axis) < nearest:
            inner *= source.dims.sizes[axis]
    cdef bint small = axes[1].size * inner < (
        SMALL_LINE if has_lines and inner == 1 else SMALL_GROUP
    )
    for axis in range(source.dims.ndim):
        if not reduced >> axis & 1:
            kind = 2 if small or spacing(source, axis) < nearest else 0
            add_axis(&axes[kind], source, axis, True)

    plan.groups, plan.rows, plan.columns = axes[0].size, axes[1].size, axes[2].size
    start_in_order(&plan.source, source, axes, 3)
    start_in_order(&plan.out, out, axes, 3)
    plan.row_stride = 0
    if plan.columns == 1 or even_stride(source, &axes[2]) == source.dtype.bits:
        plan.row_stride = even_stride(source, &axes[1])
    cut(plan, NARROW_UNIT if (small and plan.row_stride == 0) or sequential else TILE, sequential)


cdef void cut(Grouping* plan, int64_t widest, bint sequential) noexcept:
    plan.tiles = ceiling(plan.columns, widest)
    plan.width = plan.columns
    if plan.tiles > 1:
        plan.width = ceiling(ceiling(plan.columns, plan.tiles), 64) * 64
        plan.tiles = ceiling(plan.columns, plan.width)
    cdef int64_t values = max(plan.rows, 1) * plan.width
    plan.batch = max(1, min(TILE // plan.width, UNIT_VALUES // values)) if plan.tiles == 1 else 1
    plan.units = ceiling(plan.groups, plan.batch) * plan.tiles

    cdef int64_t states = plan.width
    plan.copies = 1
    while not sequential and plan.copies < plan.rows and (
        states < STATES
        or (states % STATES and states < 4 * STATES and 16 * plan.copies <= plan.rows)
    ):
        plan.copies *= 2
        states *= 2
    # Memory is read fastest as several streams, so put a row block's rows a page or so apart.
    cdef bint streams = plan.row_stride == plan.columns * plan.source.bits and (
        plan.source.bits >= 32 and values >= STREAM_FROM_BITS // plan.source.bits
    )
    while streams and not sequential and plan.tiles == 1 and 2 * states <= TILE:
        plan.copies *= 2
        states *= 2

    plan.parts, plan.part_rows = 1, plan.rows
    cdef int64_t wanted = min(values // UNIT_VALUES, ENOUGH_UNITS // plan.units)
    if wanted > 1 and not sequential:
        plan.part_rows = ceiling(plan.rows, wanted * PART_ROWS * plan.copies)
        plan.part_rows *= PART_ROWS * plan.copies
        plan.parts = ceiling(plan.rows, plan.part_rows)


cdef Unit unit_at(const Grouping* plan, int64_t index) noexcept nogil:
    cdef Unit unit
    unit.group, unit.column = index // plan.tiles * plan.batch, index % plan.tiles * plan.width
    unit.groups = min(plan.batch, plan.groups - unit.group)
    unit.columns = min(plan.width, plan.columns - unit.column)
    return unit
