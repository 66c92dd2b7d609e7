"""Turns a filter into the positions of rows, on the host. NumPy takes several times as long."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tensorcore._core.array cimport Array
from tensorcore._core.buffers import view_of_numpy

import numpy


cdef extern from * nogil:
    int __builtin_ctzll(uint64_t bits)
    void __builtin_prefetch(const void* address)


cdef enum:
    WORDS_AT_ONCE = 512
    IDS_AT_ONCE = 128


cdef inline uint8_t* first_byte(Array array) noexcept:
    return array.storage.data + (array.offset >> 3)


cdef Array contiguous(values, kind):
    return view_of_numpy(Array, numpy.ascontiguousarray(values, kind))


cdef inline int64_t word_at(const uint8_t* words, int64_t i) noexcept nogil:
    """A file's arrays may be unaligned."""
    cdef int64_t word
    memcpy(&word, words + 8 * i, 8)
    return word


cdef void list_flags(const uint8_t* flags, int64_t n, int64_t* to, int64_t count) noexcept nogil:
    """Words with a flag are listed first, so that no branch depends on where the flags are."""
    cdef uint64_t word, low = 0x7f7f7f7f7f7f7f7fULL
    cdef uint64_t words[WORDS_AT_ONCE]
    cdef int64_t firsts[WORDS_AT_ONCE]
    cdef int64_t i, kept, done = 0, first = 0
    while first < n // 8:
        kept = 0
        for i in range(first, min(first + WORDS_AT_ONCE, n // 8)):
            firsts[kept] = i
            kept += word_at(flags, i) != 0
        for i in range(kept):
            word = word_at(flags, firsts[i])
            words[i] = ((word & low) + low | word) & ~low  # the top bit of each nonzero byte
        i = 0
        while i < kept and done < count:
            word = words[i]
            to[done] = 8 * firsts[i] + (__builtin_ctzll(word) >> 3)
            words[i] = word = word & (word - 1)
            i, done = i + (word == 0), done + 1
        first += WORDS_AT_ONCE
    for i in range(n // 8 * 8, n):
        if flags[i] and done < count:
            to[done] = i
            done += 1


def true_positions(flags, int64_t count):
    """As `numpy.flatnonzero`, for a vector that has this many true flags."""
    positions = numpy.zeros(count, numpy.int64)
    cdef Array source = contiguous(flags, bool), result = view_of_numpy(Array, positions)
    cdef const uint8_t* start = first_byte(source)
    cdef int64_t* to = <int64_t*>first_byte(result)
    cdef int64_t n = len(flags)
    with nogil:
        list_flags(start, n, to, count)
    return positions


cdef struct SortedIds:
    const uint8_t* listed
    const uint8_t* order  # NULL if they ascend
    int64_t count


cdef inline int64_t position_at(SortedIds ids, int64_t place) noexcept nogil:
    """Stays in range, even with the order of a damaged file."""
    return min(<uint64_t>word_at(ids.order, place), <uint64_t>ids.count - 1) if ids.order else place


cdef void find_batch(SortedIds ids, const uint8_t* wanted, int64_t n, int64_t* to) noexcept nogil:
    """Binary searches that advance in step, so that their cache misses overlap."""
    cdef int64_t probes[IDS_AT_ONCE]
    cdef int64_t i, half, span = ids.count
    for i in range(n):
        to[i] = 0
    while span > 1:
        half = span // 2
        for i in range(n):
            probes[i] = position_at(ids, to[i] + half)
            __builtin_prefetch(ids.listed + 8 * probes[i])
        for i in range(n):
            to[i] += half * (word_at(ids.listed, probes[i]) <= word_at(wanted, i))
        span -= half
    for i in range(n):
        to[i] = position_at(ids, to[i])
        to[i] = to[i] if word_at(ids.listed, to[i]) == word_at(wanted, i) else -1


def positions_of(wanted, listed, order):
    """Where each wanted id is among the listed ones, or -1. `order` sorts those, unless None."""
    positions = numpy.empty(len(wanted), numpy.int64)
    cdef Array asked = contiguous(wanted, numpy.int64), known = contiguous(listed, numpy.int64)
    cdef Array sorter = None if order is None else contiguous(order, numpy.int64)
    cdef Array result = view_of_numpy(Array, positions)
    cdef SortedIds ids = SortedIds(first_byte(known), NULL, len(listed))
    if sorter is not None:
        ids.order = first_byte(sorter)
    cdef const uint8_t* start = first_byte(asked)
    cdef int64_t* to = <int64_t*>first_byte(result)
    cdef int64_t first = 0, n = len(wanted)
    with nogil:
        while first < n:
            find_batch(ids, start + 8 * first, min(<int64_t>IDS_AT_ONCE, n - first), to + first)
            first += IDS_AT_ONCE
    return positions
