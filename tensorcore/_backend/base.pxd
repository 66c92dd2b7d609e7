from tensorcore._core.device cimport Device


cdef class Backend:
    cdef readonly Device device

    # Memory and streams

    # Casts and elementwise operations

    # Random samples and ranges

    # Reductions

    # Gather and scatter

    # Sorting

    # Matrix products
    cpdef tuple matmul(self, object plan)
    cpdef bint prefers_real_gemv(self)
    cpdef bint host_reads_wait(self)

    # Quantizing

    # Distances and nearest neighbours

    # Cold functions


cpdef Backend backend_of(Device device)
