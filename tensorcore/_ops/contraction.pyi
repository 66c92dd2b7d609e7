# Only other Cython modules use this one; see contraction.pxd.
