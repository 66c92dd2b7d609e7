# kernels: knn/top_k
"""Keeps the k nearest of a stream of rows whose scores are known only within bounds.

Rows are dropped by their bounds for as long as that works, so few scores are ever computed. A
buffer is compacted when it has doubled, which makes the cost per row constant for any k.
"""

from libc.stdint cimport INT64_MAX, int64_t
from libcpp.algorithm cimport make_heap, nth_element, pop_heap, push_heap, sort

from tensorcore._backend.cpu.runtime cimport ISA, Isa


cdef extern from "kernels/knn/top_k/table.h" namespace "tc" nogil:
    enum:
        kFewCandidates

    struct TopKKernels:
        void (*sort_few)(Candidate* items, int n) noexcept nogil

    const TopKKernels* top_k_kernels(Isa isa)


cdef const TopKKernels* kernels = top_k_kernels(ISA)

cdef enum:
    LEAST_GROWTH = 12
    ROWS_PER_SCORE = 6  # keeping this many through one compaction costs as much as an exact score


cdef void sort_candidates(Candidate* items, int64_t n) noexcept nogil:
    if n <= kFewCandidates:
        kernels.sort_few(items, n)
    else:
        sort(items, items + n)


cdef inline void forget_uppers(TopKBuffer* top_k) noexcept nogil:
    cdef int i
    for i in range(SMALL_K):
        top_k.least[i] = INT64_MAX


cdef void start_top_k(
    TopKBuffer* top_k, const Reranker* reranker, Candidate* items, int64_t* limit
) noexcept nogil:
    top_k.items, top_k.count, top_k.limit = items, 0, limit
    top_k.full = min(2 * reranker.k + LEAST_GROWTH, reranker.capacity)
    limit[0] = INT64_MAX
    forget_uppers(top_k)


cdef inline void lower_limit(TopKBuffer* top_k, int64_t rank) noexcept nogil:
    if rank < top_k.limit[0]:
        top_k.limit[0] = rank


cdef void drop_beyond_limit(TopKBuffer* top_k, int64_t start) noexcept nogil:
    cdef int64_t i, kept = start, limit = top_k.limit[0]
    cdef Candidate* items = top_k.items
    cdef Candidate item
    for i in range(start, top_k.count):
        item = items[i]
        items[kept] = item
        kept += item.lower <= limit
    top_k.count = kept


cdef void drop_by_bounds(TopKBuffer* top_k, Reranker* reranker) noexcept nogil:
    cdef int64_t i
    cdef int64_t* uppers = reranker.uppers
    if top_k.count <= reranker.k:
        return
    if reranker.k > SMALL_K:
        for i in range(top_k.count):
            uppers[i] = top_k.items[i].upper
        nth_element(uppers, uppers + reranker.k - 1, uppers + top_k.count)
        lower_limit(top_k, uppers[reranker.k - 1])
    drop_beyond_limit(top_k, 0)


cdef inline bint rescore(Candidate* candidate, const Reranker* reranker) noexcept nogil:
    """Whether the score had to be computed."""
    if candidate.lower == candidate.upper:
        return False
    reranker.resolve(reranker.context, candidate)
    return True


cdef void rerank(TopKBuffer* top_k, Reranker* reranker) noexcept nogil:
    """Leaves at most k rows, scored and in order. Scoring the lowest bounds prunes the rest."""
    if reranker.k <= SMALL_K and top_k.count <= kFewCandidates:
        rerank_few(top_k, reranker)
    else:
        rerank_many(top_k, reranker)
    sort_candidates(top_k.items, top_k.count)
    top_k.count = min(top_k.count, reranker.k)


cdef void rerank_few(TopKBuffer* top_k, Reranker* reranker) noexcept nogil:
    cdef Candidate* items = top_k.items
    cdef int64_t i = 0
    kernels.sort_few(items, top_k.count)
    forget_uppers(top_k)
    while i < top_k.count and items[i].lower <= top_k.limit[0]:
        reranker.wasted += rescore(&items[i], reranker) and i >= reranker.k
        note_upper(top_k, reranker.k, items[i].upper)
        i += 1
    top_k.count = i


cdef void rerank_many(TopKBuffer* top_k, Reranker* reranker) noexcept nogil:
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
