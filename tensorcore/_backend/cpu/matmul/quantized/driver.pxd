from libc.stdint cimport int64_t

from tensorcore._backend.cpu.matmul.problem cimport Problem
from tensorcore._backend.cpu.quantize.encode cimport QuantParams, ScaleRule
from tensorcore._core.array cimport Allocator


# How to quantize an operand of plain floats, as its rows are read.
cdef struct RowQuantizer:
    QuantParams params
    ScaleRule rule
    int64_t block


cdef bint run_quantized(
    Problem* problem, const RowQuantizer* quantizer, int threads, const Allocator* allocator
) except -1
