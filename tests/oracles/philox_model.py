"""Philox4x32-10 in NumPy, and the order in which a generator hands out its words."""

import numpy as np

MASK = 0xFFFFFFFF


def philox(counter, key):
    a, b, c, d = (np.asarray(word, np.uint64) for word in counter)
    k0, k1 = key
    for _ in range(10):
        p, q = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = q >> 32 ^ b ^ k0, q & MASK, p >> 32 ^ d ^ k1, p & MASK
        k0, k1 = k0 + 0x9E3779B9 & MASK, k1 + 0xBB67AE85 & MASK
    return a, b, c, d


def words(seed, n, first=0, domain=0):
    """Each 16 counters give 64 words: all of their first outputs, then their second, and so on."""
    counters = np.arange(-(-n // 64) * 16, dtype=np.uint64) + np.uint64(first)
    outputs = philox(
        (counters & MASK, counters >> 32, domain & MASK, domain >> 32), (seed & MASK, seed >> 32)
    )
    return np.stack(outputs).reshape(4, -1, 16).transpose(1, 0, 2).ravel()[:n]


def long_words(seed, n):
    """The 64-bit words of a generator's first call."""
    return words(seed, n) << 32 | words(seed, n, domain=1 << 8)
