from tensorcore._backend.cpu.matmul.operands cimport Carrier
from tensorcore._backend.cpu.matmul.problem cimport Product

cdef void plan_product(Product* product, Carrier wanted) noexcept nogil
