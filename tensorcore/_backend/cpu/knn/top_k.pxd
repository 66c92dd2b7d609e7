from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy


# A row and the bounds on its key, as ranks. Equal bounds are the key itself.
cdef extern from *:
    """
    struct Candidate {
      int64_t lower, upper, row;
      bool operator<(const Candidate& other) const {
        return lower != other.lower ? lower < other.lower : row < other.row;
      }
    };
    """
    struct Candidate:
        int64_t lower
        int64_t upper
        int64_t row


# The rows, of those that one worker has seen, that may be among one query's nearest.
cdef struct Shortlist:
    Candidate* items
    int64_t count
    int64_t full  # the count at which it is next thinned
    int64_t* limit  # k rows are known to rank no higher. Workers share it; a stale one is safe


# What a worker needs to thin its lists.
cdef struct Judge:
    int64_t k
    int64_t capacity  # of a list; above k
    int64_t* uppers  # room for as many
    double (*key)(void* context, int64_t row) noexcept nogil
    void* context
    int64_t needless  # the cost of loose bounds, counted in keys computed


cdef void start_shortlist(
    Shortlist* shortlist, const Judge* judge, Candidate* items, int64_t* limit
) noexcept nogil
cdef void thin_out(Shortlist* shortlist, Judge* judge) noexcept nogil
cdef void conclude(Shortlist* shortlist, Judge* judge) noexcept nogil


cdef inline int64_t rank_of(double key) noexcept nogil:
    """An integer in the order of the keys, with NaN last and one zero."""
    cdef int64_t bits
    memcpy(&bits, &key, 8)
    return INT64_MAX if key != key else -(bits & INT64_MAX) if bits < 0 else bits


cdef inline double key_at(int64_t rank) noexcept nogil:
    cdef double key
    cdef int64_t bits = -rank if rank < 0 else rank
    memcpy(&key, &bits, 8)
    return -key if rank < 0 else key


cdef inline void offer(Shortlist* shortlist, Judge* judge, Candidate candidate) noexcept nogil:
    if candidate.lower <= shortlist.limit[0]:
        shortlist.items[shortlist.count] = candidate
        shortlist.count += 1
        if shortlist.count == shortlist.full:
            thin_out(shortlist, judge)
