from tensorcore._dtypes.descriptor cimport DType

cdef DType BOOL, INT8, UINT8, UINT16, INT32, UINT32, INT64, UINT64
cdef DType FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128

cpdef DType dtype(object spec)
cpdef object numpy_twin(DType dtype)
cpdef DType from_numpy_dtype(object spec)
