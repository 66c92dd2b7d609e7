"""Stable sorts of keys, arranged so that NumPy's fastest sort does the work."""

from typing import Any

PADDED_KEYS = 1 << 16
# The row length from which NumPy's stable sort of bytes, a radix sort, is the faster one.
RADIX_FROM = 256
TWO_PASSES_FROM = 1 << 12


def sort_keys(library: Any, keys: Any) -> Any:
    if keys.itemsize >= 4:
        keys.sort()
    elif keys.size:
        # NumPy's vector sort needs 32 bits, so short rows are padded to that a few at a time.
        rows = keys.reshape(-1, keys.shape[-1])
        step = PADDED_KEYS // rows.shape[1]
        for start in range(0, len(rows), step):
            padded = rows[start : start + step].astype(library.uint32)
            padded.sort()
            rows[start : start + step] = padded
    return keys


def argsort_keys(library: Any, keys: Any) -> Any:
    length = keys.shape[-1]
    index_bits = (length - 1).bit_length()
    pair_bits = 8 * keys.itemsize + index_bits
    if pair_bits > 64 and length >= TWO_PASSES_FROM and index_bits <= 32:
        # Two stable passes, low bits first, each of which leaves room for the index.
        by_low = argsort_keys(library, (keys & (1 << index_bits) - 1).astype(library.uint32))
        high = library.take_along_axis(keys, by_low, -1)
        high >>= index_bits
        return library.take_along_axis(by_low, _argsort_pairs(library, high, index_bits), -1)
    if pair_bits > 64 or (keys.itemsize <= 2 and length >= RADIX_FROM * keys.itemsize**2):
        return library.argsort(keys, kind="stable")
    pairs = keys.astype(library.uint32 if pair_bits <= 32 else library.uint64)
    return _argsort_pairs(library, pairs, index_bits)


def _argsort_pairs(library: Any, pairs: Any, index_bits: int) -> Any:
    """With its index appended each key is unique, so the much faster unstable sort will do."""
    pairs <<= index_bits
    pairs |= library.arange(pairs.shape[-1], dtype=pairs.dtype)
    pairs.sort()
    pairs &= (1 << index_bits) - 1
    return pairs.astype(library.int64) if pairs.itemsize == 4 else pairs.view(library.int64)
