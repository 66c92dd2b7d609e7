"""Collects the pairs that a radius search finds, and sorts them into its results."""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libcpp.algorithm cimport sort

from tensorcore._backend.cpu.knn.distances cimport DistanceComputer
from tensorcore._backend.cpu.knn.top_k cimport rank_of, score_at
from tensorcore._backend.cpu.matmul.operands cimport divide_up
from tensorcore._backend.cpu.runtime cimport run_chunks
from tensorcore._core.array cimport Array, first_byte

cdef enum:
    CHUNKS = 256


cdef struct Sorting:
    const MatchList* found
    int64_t queries
    int64_t* starts
    uint8_t* distances
    int64_t* indices
    double* scores


cdef void group_by_query(void* context, int64_t chunk, int worker) noexcept nogil:
    """A counting sort into the results. `scores` holds ranks for now."""
    cdef const Sorting* job = <Sorting*>context
    cdef const Match* match
    cdef int64_t i, place, end = 0
    for i in range(job.queries):
        end += job.found.counts[i]
        job.starts[i] = end
    for i in range(end):
        match = &job.found.items[i]
        job.starts[match.query] -= 1
        place = job.starts[match.query]
        (<int64_t*>job.scores)[place], job.indices[place] = match.rank, match.id


cdef void sort_queries(void* context, int64_t chunk, int worker) noexcept nogil:
    cdef const Sorting* job = <Sorting*>context
    cdef const MatchList* found = job.found
    cdef int64_t query, i, start, end, step = divide_up(job.queries, CHUNKS)
    for query in range(chunk * step, min((chunk + 1) * step, job.queries)):
        start = job.starts[query]
        end = start + found.counts[query]
        for i in range(start, end):
            found.items[i] = Match((<int64_t*>job.scores)[i], job.indices[i], query)
        sort(found.items + start, found.items + end)
        for i in range(start, end):
            job.scores[i], job.indices[i] = score_at(found.items[i].rank), found.items[i].id
        found.measure.metric.distances[found.size == 8](
            job.scores + start, end - start, &found.measure.settings,
            job.distances + start * found.size,
        )


@cython.final
cdef class Matches:
    """The state of one `Backend.range_search`."""

    def __init__(self, DistanceComputer computer not None, radius, Array counts not None, out):
        cdef MatchList* found = &self.found
        found.measure, found.counts = &computer.measure, <int64_t*>first_byte(counts)
        found.radius, found.is_least = radius.distance, radius.is_least
        found.inner, found.outer = rank_of(radius.inner), rank_of(radius.outer)
        found.size, found.room = out.distances.dtype.bits // 8, out.indices.shape[0]
        found.taken, found.total, found.most = 0, 0, radius.most_matches
        memory = computer.memory(found.room * sizeof(Match))
        found.items = <Match*>first_byte(memory)
        self.computer, self.owned, self.out = computer, (memory, counts), out

    def write(self):
        """Fills the results, if the matches fit them."""
        cdef DistanceComputer computer = self.computer
        cdef Sorting job
        if not 0 < self.found.taken <= self.found.room or self.found.total > self.found.most:
            return
        job.found, job.queries = &self.found, self.owned[1].shape[0]
        starts = computer.memory(job.queries * sizeof(int64_t))
        job.starts, job.distances = <int64_t*>first_byte(starts), first_byte(self.out.distances)
        job.indices = <int64_t*>first_byte(self.out.indices)
        job.scores = <double*>first_byte(self.out.scores)
        run_chunks(group_by_query, &job, 1, 1)
        run_chunks(sort_queries, &job, CHUNKS, computer.threads_for(1, self.found.taken))
