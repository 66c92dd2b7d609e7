from libc.stdint cimport int64_t, uint64_t

from tensorcore._cpu.runtime cimport TileKernel


cdef extern from "kernels/generators/table.h" namespace "tc" nogil:
    struct IntegerRange:
        uint64_t first
        uint64_t step

    struct RealRange:
        double first
        double span
        double steps
        double scale
        int64_t end_index
        double end

    struct RangeKernels:
        TileKernel integers
        TileKernel reals


cdef const RangeKernels* RANGES
