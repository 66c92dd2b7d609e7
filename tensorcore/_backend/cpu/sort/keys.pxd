from libc.stdint cimport uint64_t

from tensorcore._core.array cimport Array
from tensorcore._backend.cpu.runtime cimport TileKernel
from tensorcore._dtypes.format cimport Format


cdef extern from "kernels/sort/table.h" namespace "tc" nogil:
    struct KeyLayout:
        bint is_float
        bint sign_is_nan
        uint64_t sign
        uint64_t largest
        uint64_t zero_key
        uint64_t nan_key
        uint64_t flip


cdef KeyLayout key_layout(const Format* format, bint descending) noexcept
cdef TileKernel key_kernel(int bits, bint inverse) noexcept
cdef int sort_by_counting(Array keys, int bits, int threads) except -1
cdef int find_first(Array indices, Array array, const KeyLayout* layout, int threads) except -1
