from libc.stdint cimport int64_t, uint8_t, uint64_t

from tensorcore._backend.cpu.cast.conversion cimport TILE
from tensorcore._backend.cpu.reduce.axes cimport Grouping, Unit
from tensorcore._backend.cpu.reduce.kernels cimport (
    Encoding, Lines, Reducer, Reduction, Rows, SingleRowBlock, States,
)
from tensorcore._backend.cpu.reduce.loaders cimport FirstOverflow, Loader, Storer
from tensorcore._dtypes.format cimport Format


cdef extern from *:
    int __builtin_ctzll(uint64_t x) nogil


cdef enum:
    PITCH = TILE + 72  # a tile plus padding, for a last whole vector and against cache aliasing


cdef struct Workspace:
    double values[32 * TILE]  # a line, or a row block
    double emitted[32 * TILE]
    double lanes[5 * PITCH]  # the states that a kernel works on
    double totals[5 * PITCH]  # the folded states of a unit's results
    double found[2][PITCH]  # each pass's results for the unit
    double repeated[2][PITCH]  # those of one group, for each copy of its columns
    FirstOverflow overflowed


cdef struct Job:
    const Reduction* reduction
    Grouping grouping
    Workspace* spaces

    const Format* format
    const uint8_t* end  # of the source's storage
    bint in_place  # whether the layout lets kernels read the source where it is
    Loader loader
    Storer storer
    const Reducer* reducers[2]  # of each stage
    Encoding encoding  # of what the loader gives
    Encoding stored  # of the source, if a kernel could decode it; else `encoding`

    # Fast paths for some layouts, which skip the row of states.
    Lines lines[2]  # or NULL. That pass takes each group as one run
    bint softmax_by_lines
    SingleRowBlock block  # or NULL. All the rows fit one row block
    Storer block_storer

    # Where rows are cut into parts: the current pass, each part's states, and the results so far.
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


cdef int64_t copy_rows(
    const Job* job, Workspace* space, Encoding encoding, const Unit* unit, int64_t start,
    int64_t most, Rows* rows,
) noexcept nogil
cdef int64_t fetch_rows(
    const Job* job, Workspace* space, Encoding encoding, const Unit* unit, int64_t group,
    int64_t row, int64_t stop, Rows* rows,
) noexcept nogil
cdef const uint8_t* line_of(
    const Job* job, Workspace* space, int64_t start, int64_t n
) noexcept nogil
cdef void fetch_lines(
    const Job* job, Workspace* space, int64_t group, int64_t most, Rows* rows
) noexcept nogil
