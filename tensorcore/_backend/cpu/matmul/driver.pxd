from tensorcore._core.array cimport Allocator
from tensorcore._backend.cpu.matmul.problem cimport Product

cdef int run_product(Product* product, int threads, const Allocator* allocator) except -1
