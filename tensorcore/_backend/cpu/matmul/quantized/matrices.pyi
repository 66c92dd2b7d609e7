# Only other Cython modules use this one; see matrices.pxd.
