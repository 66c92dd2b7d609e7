"""Turns a mask into the positions of rows, on the host. NumPy takes several times as long."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tensorcore._core.array cimport Array, first_byte

import numpy

from tensorcore._core.buffers import view_of_numpy


cdef extern from * nogil:
    int __builtin_ctzll(uint64_t bits)


cdef enum:
    WORDS_AT_ONCE = 512


cdef inline int64_t word_at(const uint8_t* words, int64_t i) noexcept nogil:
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
    cdef Array source = view_of_numpy(Array, numpy.ascontiguousarray(flags, bool))
    cdef Array result = view_of_numpy(Array, positions)
    cdef const uint8_t* start = first_byte(source)
    cdef int64_t* to = <int64_t*>first_byte(result)
    cdef int64_t n = len(flags)
    with nogil:
        list_flags(start, n, to, count)
    return positions
