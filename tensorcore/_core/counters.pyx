"""The state of a random generator: a Philox key, and the next unused counters."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

import os
from operator import index

cdef uint64_t forks = 0


def _count_fork():
    global forks
    forks += 1


os.register_at_fork(after_in_child=_count_fork)


cdef uint64_t fresh_key() except? 0:
    return int.from_bytes(os.urandom(8))


cdef uint64_t key_for(object seed) except? 0:
    """A seed of up to 64 bits is the key. Anything longer is hashed."""
    many = hasattr(seed, "__len__") and getattr(seed, "ndim", 1) != 0 and not isinstance(seed, str)
    rule = "a seed is a non-negative integer or a sequence of them"
    try:
        numbers = [index(number) for number in seed] if many else [index(seed)]
    except TypeError:
        raise TypeError(f"{rule}, not {seed!r:.80}") from None
    if min(numbers, default=-1) < 0:
        raise ValueError(f"{rule}, not {seed!r:.80}")
    if len(numbers) == 1 and numbers[0] >> 64 == 0:
        return numbers[0]
    from hashlib import blake2b
    digits = ",".join(map(hex, numbers)).encode()
    return int.from_bytes(blake2b(digits, digest_size=8).digest())


cdef int reseed_after_fork(Counters counters) except -1:
    """Gives an unseeded generator a key of its own in a forked child."""
    cdef uint64_t key
    if not counters.seeded and counters.forks_seen != forks:
        key = fresh_key()
        counters.key, counters.forks_seen = key, forks
    return 0


cdef class Counters:
    def __init__(self, seed=None):
        self.key = fresh_key() if seed is None else key_for(seed)
        self.seeded = seed is not None
        self.next[SAMPLING] = self.next[ROUNDING_BITS] = 0
        self.forks_seen = forks

    cdef RandomBits reserve(self, int purpose, int64_t words) except *:
        """Reserves the Philox counters for this many 32-bit words. No other call gets them."""
        cdef RandomBits bits
        cdef int64_t groups = (words + kRandomBitsGroup - 1) // kRandomBitsGroup
        reseed_after_fork(self)
        with cython.critical_section(self):
            bits.key, bits.first, bits.domain = self.key, self.next[purpose], purpose
            self.next[purpose] += groups * (kRandomBitsGroup // 4)
        return bits

    def __getstate__(self):
        reseed_after_fork(self)
        return self.key, self.next[SAMPLING], self.next[ROUNDING_BITS], self.seeded

    def __setstate__(self, state):
        key, sampling, rounding, seeded = state
        if sampling % (kRandomBitsGroup // 4) or rounding % (kRandomBitsGroup // 4):
            raise ValueError("damaged generator state: its counters are not at a group's start")
        self.key, self.next[SAMPLING], self.next[ROUNDING_BITS] = key, sampling, rounding
        self.seeded, self.forks_seen = seeded, forks
