from tensorcore._core.array cimport Array, Shape
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType

cdef Array allocate(type cls, DType dtype, const Shape* dims, Device device, bint zeroed=*)
cpdef Array allocate_shaped(type cls, DType dtype, object shape, Device device, bint zeroed=*)
cpdef int require_backend(Device device) except -1
cpdef int check_same_device(Array a, Array b) except -1
cdef int threads_for(Device device) except -1
