"""The kernels that make values from their index, for this process's instruction set."""

from tensorcore._cpu.runtime cimport ISA, Isa


cdef extern from "kernels/generators/table.h" namespace "tc" nogil:
    const RangeKernels* range_kernels(Isa isa)


RANGES = range_kernels(ISA)
