from tensorcore._core.array cimport Array
from tensorcore._dtypes.descriptor cimport DType

cpdef Array view_of_numpy(type cls, object source)
cpdef object numpy_view(Array array, object numpy_dtype)
cpdef Array view_of_buffer(type cls, object buffer, DType dtype, object shape, object offset)
