from libc.stdint cimport int64_t, uint64_t

from tensorcore._backend.cpu.iterator.strided cimport StridedIterator
from tensorcore._core.array cimport Array


# An array as groups x rows x columns, where the rows are its reduced axes.
cdef struct Grouping:
    int64_t groups, rows, columns
    StridedIterator source
    StridedIterator out  # in the same order; with a single row, unless each value has a result
    int64_t row_stride  # of the source, in bits; 0 unless rows are evenly spaced and have no gaps

    # A unit of work is a few whole groups, or some of one group's columns.
    int64_t width  # columns
    int64_t batch  # groups
    int64_t tiles  # units side by side in a group, each of `width` columns
    int64_t units
    int64_t copies  # of the columns: narrow rows are laid end to end, to fill the vectors

    # Where units are few and long, their rows are cut into parts.
    int64_t parts, part_rows


cdef struct Unit:
    int64_t group, groups  # the first, and how many
    int64_t column, columns


cdef void plan_grouping(
    Grouping* plan, Array source, Array out, uint64_t reduced, bint ordered, bint sequential,
    bint has_lines,
) noexcept
cdef Unit unit_at(const Grouping* plan, int64_t index) noexcept nogil
