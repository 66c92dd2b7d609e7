# Only other Cython modules use this one; see gemm.pxd.
