cimport cython
from libc.stdint cimport int64_t

from tensorcore._backend.cpu.knn.distances cimport Measure


cdef extern from *:
    """
    struct Match {
      int64_t rank, id, query;
      bool operator<(const Match& other) const {
        return rank != other.rank ? rank < other.rank : id < other.id;
      }
    };
    static inline int64_t fetch_add(int64_t* total, int64_t n) {
      return __atomic_fetch_add(total, n, __ATOMIC_RELAXED);
    }
    """
    struct Match:
        int64_t rank
        int64_t id
        int64_t query

    int64_t fetch_add(int64_t* total, int64_t n) noexcept nogil


# The pairs within a radius, in the order that the threads find them.
cdef struct MatchList:
    const Measure* measure
    double radius
    bint is_least  # whether distances must be at least the radius, and not at most
    int64_t inner  # ranks up to this are within the radius
    int64_t outer  # ranks above this are not
    int size  # of a distance, in bytes
    Match* items
    int64_t room
    int64_t taken  # passes `room` once a match has not fitted, and the rest are only counted
    int64_t total  # brought up to date after each block of rows
    int64_t most  # the total beyond which the search gives up
    int64_t* counts  # for each query


@cython.final
cdef class Matches:
    cdef MatchList found
    cdef object computer
    cdef object owned
    cdef object out


cdef inline bint is_within(const MatchList* found, double score) noexcept nogil:
    cdef double distance
    cdef float narrow
    if found.size == 8:
        found.measure.metric.distances[1](&score, 1, &found.measure.settings, &distance)
    else:
        found.measure.metric.distances[0](&score, 1, &found.measure.settings, &narrow)
        distance = narrow
    return distance >= found.radius if found.is_least else distance <= found.radius


cdef inline void add_match(MatchList* found, Match match) noexcept nogil:
    cdef int64_t place
    if found.taken <= found.room:
        place = fetch_add(&found.taken, 1)
        if place < found.room:
            found.items[place] = match
