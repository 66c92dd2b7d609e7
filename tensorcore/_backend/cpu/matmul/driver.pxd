from tensorcore._backend.cpu.matmul.problem cimport Problem
from tensorcore._core.array cimport Allocator

cdef int run_problem(Problem* problem, int threads, const Allocator* allocator) except -1
