"""Keeps the k nearest of a stream of rows whose keys are known only within bounds.

Rows are dropped by their bounds for as long as that works, so few keys are ever computed. A list
is thinned when it has doubled, which makes the cost per row constant for any k.
"""

from libc.stdint cimport INT64_MAX, int64_t
from libcpp.algorithm cimport make_heap, nth_element, pop_heap, push_heap, sort

cdef enum:
    LEAST_GROWTH = 12
    ROWS_PER_KEY = 6  # keeping this many through one thinning costs as much as a key


cdef void start_shortlist(
    Shortlist* shortlist, const Judge* judge, Candidate* items, int64_t* limit
) noexcept nogil:
    shortlist.items, shortlist.count, shortlist.limit = items, 0, limit
    shortlist.full = min(2 * judge.k + LEAST_GROWTH, judge.capacity)
    limit[0] = INT64_MAX


cdef inline void lower_limit(Shortlist* shortlist, int64_t rank) noexcept nogil:
    if rank < shortlist.limit[0]:
        shortlist.limit[0] = rank


cdef void drop_beyond_limit(Shortlist* shortlist, int64_t start) noexcept nogil:
    cdef int64_t i, kept = start, limit = shortlist.limit[0]
    cdef Candidate* items = shortlist.items
    for i in range(start, shortlist.count):
        items[kept] = items[i]
        kept += items[kept].lower <= limit
    shortlist.count = kept


cdef void prune(Shortlist* shortlist, Judge* judge) noexcept nogil:
    cdef int64_t i
    if shortlist.count <= judge.k:
        return
    for i in range(shortlist.count):
        judge.uppers[i] = shortlist.items[i].upper
    nth_element(judge.uppers, judge.uppers + judge.k - 1, judge.uppers + shortlist.count)
    lower_limit(shortlist, judge.uppers[judge.k - 1])
    drop_beyond_limit(shortlist, 0)


cdef inline bint settle(Candidate* candidate, const Judge* judge) noexcept nogil:
    """Whether the key had to be computed."""
    if candidate.lower == candidate.upper:
        return False
    candidate.lower = candidate.upper = rank_of(judge.key(judge.context, candidate.row))
    return True


cdef void resolve(Shortlist* shortlist, Judge* judge) noexcept nogil:
    """Leaves at most k rows, with their keys. The most promising go first, to spare the others."""
    cdef Candidate* items = shortlist.items
    cdef int64_t i, k = min(judge.k, shortlist.count), farthest = -INT64_MAX
    nth_element(items, items + k, items + shortlist.count)
    for i in range(k):
        settle(&items[i], judge)
        farthest = max(farthest, items[i].lower)
    if k == judge.k:
        lower_limit(shortlist, farthest)
        drop_beyond_limit(shortlist, k)
    if shortlist.count == k:
        return
    sort(items + k, items + shortlist.count)
    make_heap(items, items + k)
    for i in range(k, shortlist.count):
        if not precedes(&items[i], &items[0]):
            break
        judge.needless += settle(&items[i], judge)
        if precedes(&items[i], &items[0]):
            pop_heap(items, items + k)
            items[k - 1] = items[i]
            push_heap(items, items + k)
    shortlist.count = k
    lower_limit(shortlist, items[0].lower)


cdef inline bint precedes(const Candidate* a, const Candidate* b) noexcept nogil:
    return a.lower < b.lower or (a.lower == b.lower and a.row < b.row)


cdef void thin_out(Shortlist* shortlist, Judge* judge) noexcept nogil:
    prune(shortlist, judge)
    judge.needless += max(shortlist.count - judge.k, 0) // ROWS_PER_KEY
    if 4 * (shortlist.count - judge.k) >= 3 * (judge.capacity - judge.k):
        resolve(shortlist, judge)
    shortlist.full = min(2 * max(shortlist.count, judge.k) + LEAST_GROWTH, judge.capacity)


cdef void conclude(Shortlist* shortlist, Judge* judge) noexcept nogil:
    """Leaves the nearest in order, with their keys."""
    prune(shortlist, judge)
    resolve(shortlist, judge)
    sort(shortlist.items, shortlist.items + shortlist.count)
