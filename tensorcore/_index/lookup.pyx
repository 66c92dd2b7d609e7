"""Finds the rows that have some ids, on the host. NumPy takes several times as long."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tensorcore._backend.cpu.runtime cimport run_chunks, usable_threads
from tensorcore._core.array cimport Array, first_byte
from tensorcore._core.device cimport CPU
from tensorcore._core.policy.layer cimport THREADS
from tensorcore._core.policy.resolve cimport setting

import numpy

from tensorcore._core.buffers import view_of_numpy


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)


cdef enum:
    IDS_AT_ONCE = 128
    IDS_PER_THREAD = 1024


cdef struct Lookup:
    const uint8_t* listed
    const uint8_t* order  # NULL if they ascend
    int64_t listed_count
    const uint8_t* wanted
    int64_t wanted_count
    int64_t* positions


cdef inline int64_t item_at(const uint8_t* items, int64_t i) noexcept nogil:
    """A file's arrays may be unaligned."""
    cdef int64_t item
    memcpy(&item, items + 8 * i, 8)
    return item


cdef inline int64_t position_at(const Lookup* job, int64_t place) noexcept nogil:
    """Stays in range, even with the order of a damaged file."""
    if not job.order:
        return place
    return min(<uint64_t>item_at(job.order, place), <uint64_t>job.listed_count - 1)


cdef void find_batch(void* context, int64_t batch, int worker) noexcept nogil:
    """Binary searches that advance in step, so that their cache misses overlap."""
    cdef Lookup job = (<Lookup*>context)[0]
    cdef int64_t places[IDS_AT_ONCE]
    cdef int64_t probes[IDS_AT_ONCE]
    cdef int64_t i, half, position, span = job.listed_count, first = batch * IDS_AT_ONCE
    cdef int64_t n = min(<int64_t>IDS_AT_ONCE, job.wanted_count - first)
    cdef const uint8_t* wanted = job.wanted + 8 * first
    for i in range(n):
        places[i] = 0
    while span > 1:
        half = span // 2
        for i in range(n):
            probes[i] = position_at(&job, places[i] + half)
            __builtin_prefetch(job.listed + 8 * probes[i])
        for i in range(n):
            places[i] += half * (item_at(job.listed, probes[i]) <= item_at(wanted, i))
        span -= half
    for i in range(n):
        position = position_at(&job, places[i])
        job.positions[first + i] = (
            position if item_at(job.listed, position) == item_at(wanted, i) else -1
        )


cdef Array contiguous(ids):
    return view_of_numpy(Array, numpy.ascontiguousarray(ids, numpy.int64))


def positions_of(wanted, listed, order):
    """Where each wanted id is among the listed ones, or -1. `order` sorts those, unless None."""
    positions = numpy.empty(len(wanted), numpy.int64)
    cdef Array asked = contiguous(wanted), known = contiguous(listed)
    cdef Array sorter = None if order is None else contiguous(order)
    cdef Lookup job = Lookup(
        first_byte(known), NULL, len(listed), first_byte(asked), len(wanted),
        <int64_t*>first_byte(contiguous(positions)),
    )
    if sorter is not None:
        job.order = first_byte(sorter)
    cdef int threads = min(usable_threads(setting(CPU, THREADS)), 1 + len(wanted) // IDS_PER_THREAD)
    run_chunks(find_batch, &job, (len(wanted) + IDS_AT_ONCE - 1) // IDS_AT_ONCE, threads)
    return positions
