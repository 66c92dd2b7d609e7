from tensorcore._core.array cimport Array
from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType

cpdef Array as_array(type cls, object source, DType dtype=*, Device device=*, object copy=*)
cpdef Array wide_values(type cls, object source, DType dtype, Device device)
cpdef Array assign(Array out, object source)
cpdef Array operand(object source, Device device=*)
cpdef Device device_among(object sources)
