from tensorcore._cpu.factors cimport Carrier
from tensorcore._cpu.product cimport Product

cdef void plan_product(Product* product, Carrier wanted) noexcept nogil
