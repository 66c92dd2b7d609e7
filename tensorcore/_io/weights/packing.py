"""Between other tools' words and this library's packed codes, all on the host."""

from functools import cache
from typing import Any

import numpy
from numpy.typing import NDArray

from tensorcore._core.array import Array
from tensorcore._core.buffers import view_of_numpy
from tensorcore._core.device import device
from tensorcore._core.views import permuted, reinterpreted, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype
from tensorcore._io.weights.layers import BYTE, INT32, ceil_div
from tensorcore._io.weights.reordering import gather_fields, swap_nibbles
from tensorcore._ops.cast.convert import cast_into, copied, reshape
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.functions import bitwise_xor
from tensorcore._ops.exchange.exporting import to_native
from tensorcore._ops.exchange.importing import get_tensor_class


@cache
def unsigned(bits: int) -> DType:
    return dtype(f"uint{bits}")


@cache
def signed(bits: int) -> DType:
    return dtype(f"int{bits}")


def host_array(values: NDArray[Any]) -> Array:
    return view_of_numpy(get_tensor_class(), values)


def allocated(format: DType, shape: tuple[int, ...], zeroed: bool = False) -> Array:
    return allocate_shaped(get_tensor_class(), format, shape, device("cpu"), zeroed)


def swapped(array: Array) -> Array:
    """A view with the last two axes exchanged."""
    return permuted(array, [*range(array.ndim - 2), array.ndim - 1, array.ndim - 2])


def transposed(array: Array) -> Array:
    return copied(swapped(array))


def word_count(count: int, bits: int) -> int:
    return ceil_div(count * bits, 32)


def fields(words: Array, format: DType, count: int) -> Array:
    """A view of the first `count` fields of each row of words, low bits first."""
    row_bits = subview(reinterpreted(words, unsigned(1)), (..., slice(count * format.bits)))
    return reinterpreted(row_bits, format)


def gathered_words(words: Array, indices: NDArray[numpy.int64], bits: int) -> Array:
    """For each column of words, a row of words that holds its fields `indices`."""
    result = allocated(unsigned(32), (words.shape[1], word_count(len(indices), bits)))
    gather_fields(to_native(reinterpreted(words, BYTE)), indices, bits, to_native(result))
    return result


def to_words(codes: Array) -> Array:
    """The inverse of `fields`, as a copy. Each row is padded with zeros to whole words."""
    *outer, count = codes.shape
    is_padded = count * codes.dtype.bits % 32 != 0
    words = allocated(INT32, (*outer, word_count(count, codes.dtype.bits)), is_padded)
    cast_into(fields(words, codes.dtype, count), codes, "nearest_even", "native")
    return words


def flip_sign_bits(words: Array, bits: int, count: int, out: Array | None = None) -> Array:
    """Between offset binary and two's complement, in the first `count` fields of each row."""
    signs = numpy.zeros(words.shape[-1] * 32, bool)
    signs[bits - 1 : count * bits : bits] = True
    mask = reinterpreted(host_array(numpy.packbits(signs, bitorder="little")), words.dtype)
    result: Array = bitwise_xor(words, mask, out=out)
    return result


def with_nibbles_swapped(packed: Array) -> Array:
    """The bytes of a contiguous array, as one row."""
    source = to_native(reinterpreted(reshape(packed, -1), BYTE))
    result = allocated(BYTE, source.shape)
    swap_nibbles(source, to_native(result))
    return result
