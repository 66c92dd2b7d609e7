from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy


cdef extern from "kernels/knn/top_k/table.h" namespace "tc" nogil:
    struct Candidate:
        int64_t lower
        int64_t upper
        int64_t row
        int64_t id


cdef enum:
    SMALL_K = 32  # up to this, a buffer lowers its limit with each row


# The rows, of those that one worker has seen, that may be among one query's nearest.
cdef struct TopKBuffer:
    Candidate* items
    int64_t count
    int64_t full  # the count at which it is next compacted
    int64_t* limit  # a bound on the k-th rank. Workers share it, and a stale value is safe
    int64_t least[SMALL_K]  # for a small k, the k least upper bounds, in order


# Computes exact scores for the candidates that their bounds cannot separate.
cdef struct Reranker:
    int64_t k
    int64_t capacity  # of a buffer; above k
    int64_t* uppers  # scratch, of that capacity
    void (*resolve)(void* context, Candidate* candidate) noexcept nogil  # finds its score and id
    void* context
    int64_t wasted  # the cost of loose bounds, in units of one exact score


cdef void start_top_k(
    TopKBuffer* top_k, const Reranker* reranker, Candidate* items, int64_t* limit
) noexcept nogil
cdef void sort_candidates(Candidate* items, int64_t n) noexcept nogil
cdef void compact(TopKBuffer* top_k, Reranker* reranker) noexcept nogil
cdef void finalize(TopKBuffer* top_k, Reranker* reranker) noexcept nogil


cdef inline int64_t rank_of(double score) noexcept nogil:
    """An integer that orders as the score does, with NaN last and -0 equal to 0."""
    cdef int64_t bits
    memcpy(&bits, &score, 8)
    return INT64_MAX if score != score else -(bits & INT64_MAX) if bits < 0 else bits


cdef inline double score_at(int64_t rank) noexcept nogil:
    cdef double score
    cdef int64_t bits = -rank if rank < 0 else rank
    memcpy(&score, &bits, 8)
    return -score if rank < 0 else score


cdef inline void note_upper(TopKBuffer* top_k, int64_t k, int64_t upper) noexcept nogil:
    """For a small k. Inserts a new row's upper bound, with no branch to mispredict."""
    cdef int64_t i, own, before = -INT64_MAX
    for i in range(k):
        own = top_k.least[i]
        top_k.least[i] = min(own, max(before, upper))
        before = own
    top_k.limit[0] = min(top_k.limit[0], top_k.least[k - 1])


cdef inline void offer(TopKBuffer* top_k, Reranker* reranker, Candidate candidate) noexcept nogil:
    if candidate.lower <= top_k.limit[0]:
        top_k.items[top_k.count] = candidate
        top_k.count += 1
        if reranker.k <= SMALL_K:
            note_upper(top_k, reranker.k, candidate.upper)
        if top_k.count == top_k.full:
            compact(top_k, reranker)
