from tensorcore._dtypes.descriptor cimport DType

cpdef DType promote(DType a, DType b)
cpdef DType promote_python(DType dtype, object number)
cpdef DType floating(DType dtype)
cpdef DType compute_dtype(DType dtype)
