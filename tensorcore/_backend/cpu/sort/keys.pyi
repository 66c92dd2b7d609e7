# Only other Cython modules use this one; see ordering.pxd.
