from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy


# A row and the bounds on its score, as ranks. Equal bounds mean that the score is exact.
cdef extern from *:
    """
    struct Candidate {
      int64_t lower, upper, row, id;
      bool operator<(const Candidate& other) const {
        return lower != other.lower ? lower < other.lower : id < other.id;
      }
    };
    """
    struct Candidate:
        int64_t lower
        int64_t upper
        int64_t row
        int64_t id  # breaks ties


# The rows, of those that one worker has seen, that may be among one query's nearest.
cdef struct TopKBuffer:
    Candidate* items
    int64_t count
    int64_t full  # the count at which it is next compacted
    int64_t* limit  # a bound on the k-th rank. Workers share it, and a stale value is safe


# Computes exact scores for the candidates that their bounds cannot separate.
cdef struct Reranker:
    int64_t k
    int64_t capacity  # of a buffer; above k
    int64_t* uppers  # scratch, of that capacity
    double (*score)(void* context, int64_t row) noexcept nogil
    void* context
    int64_t wasted  # the cost of loose bounds, in units of one exact score


cdef void start_top_k(
    TopKBuffer* top_k, const Reranker* reranker, Candidate* items, int64_t* limit
) noexcept nogil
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


cdef inline void offer(TopKBuffer* top_k, Reranker* reranker, Candidate candidate) noexcept nogil:
    if candidate.lower <= top_k.limit[0]:
        top_k.items[top_k.count] = candidate
        top_k.count += 1
        if top_k.count == top_k.full:
            compact(top_k, reranker)
