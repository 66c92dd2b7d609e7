# Only other Cython modules use this one; see gemv.pxd.
