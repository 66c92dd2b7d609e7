from tensorcore._core.array cimport Allocator
from tensorcore._backend.cpu.matmul.problem cimport Problem

cdef int run_problem(Problem* problem, int threads, const Allocator* allocator) except -1
