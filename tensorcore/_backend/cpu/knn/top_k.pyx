"""Keeps the k nearest of a stream of rows whose scores are known only within bounds.

Rows are dropped by their bounds for as long as that works, so few scores are ever computed. A
buffer is compacted when it has doubled, which makes the cost per row constant for any k.
"""

from libc.stdint cimport INT64_MAX, int64_t
from libcpp.algorithm cimport make_heap, nth_element, pop_heap, push_heap, sort

cdef enum:
    LEAST_GROWTH = 12
    ROWS_PER_SCORE = 6  # keeping this many through one compaction costs as much as an exact score


cdef void start_top_k(
    TopKBuffer* top_k, const Reranker* reranker, Candidate* items, int64_t* limit
) noexcept nogil:
    top_k.items, top_k.count, top_k.limit = items, 0, limit
    top_k.full = min(2 * reranker.k + LEAST_GROWTH, reranker.capacity)
    limit[0] = INT64_MAX


cdef inline void lower_limit(TopKBuffer* top_k, int64_t rank) noexcept nogil:
    if rank < top_k.limit[0]:
        top_k.limit[0] = rank


cdef void drop_beyond_limit(TopKBuffer* top_k, int64_t start) noexcept nogil:
    cdef int64_t i, kept = start, limit = top_k.limit[0]
    cdef Candidate* items = top_k.items
    for i in range(start, top_k.count):
        items[kept] = items[i]
        kept += items[kept].lower <= limit
    top_k.count = kept


cdef void drop_by_bounds(TopKBuffer* top_k, Reranker* reranker) noexcept nogil:
    cdef int64_t i
    if top_k.count <= reranker.k:
        return
    for i in range(top_k.count):
        reranker.uppers[i] = top_k.items[i].upper
    nth_element(reranker.uppers, reranker.uppers + reranker.k - 1, reranker.uppers + top_k.count)
    lower_limit(top_k, reranker.uppers[reranker.k - 1])
    drop_beyond_limit(top_k, 0)


cdef inline bint rescore(Candidate* candidate, const Reranker* reranker) noexcept nogil:
    """Whether the score had to be computed."""
    if candidate.lower == candidate.upper:
        return False
    candidate.lower = candidate.upper = rank_of(reranker.score(reranker.context, candidate.row))
    return True


cdef void rerank(TopKBuffer* top_k, Reranker* reranker) noexcept nogil:
    """Leaves at most k rows, with their scores. Scoring the lowest bounds first prunes the rest."""
    cdef Candidate* items = top_k.items
    cdef int64_t i, k = min(reranker.k, top_k.count), farthest = -INT64_MAX
    nth_element(items, items + k, items + top_k.count)
    for i in range(k):
        rescore(&items[i], reranker)
        farthest = max(farthest, items[i].lower)
    if k == reranker.k:
        lower_limit(top_k, farthest)
        drop_beyond_limit(top_k, k)
    if top_k.count == k:
        return
    sort(items + k, items + top_k.count)
    make_heap(items, items + k)
    for i in range(k, top_k.count):
        if not precedes(&items[i], &items[0]):
            break
        reranker.wasted += rescore(&items[i], reranker)
        if precedes(&items[i], &items[0]):
            pop_heap(items, items + k)
            items[k - 1] = items[i]
            push_heap(items, items + k)
    top_k.count = k
    lower_limit(top_k, items[0].lower)


cdef inline bint precedes(const Candidate* a, const Candidate* b) noexcept nogil:
    return a.lower < b.lower or (a.lower == b.lower and a.id < b.id)


cdef void compact(TopKBuffer* top_k, Reranker* reranker) noexcept nogil:
    drop_by_bounds(top_k, reranker)
    reranker.wasted += max(top_k.count - reranker.k, 0) // ROWS_PER_SCORE
    if 4 * (top_k.count - reranker.k) >= 3 * (reranker.capacity - reranker.k):
        rerank(top_k, reranker)
    top_k.full = min(2 * max(top_k.count, reranker.k) + LEAST_GROWTH, reranker.capacity)


cdef void finalize(TopKBuffer* top_k, Reranker* reranker) noexcept nogil:
    """Leaves the nearest in order, with their scores."""
    drop_by_bounds(top_k, reranker)
    rerank(top_k, reranker)
    sort(top_k.items, top_k.items + top_k.count)
