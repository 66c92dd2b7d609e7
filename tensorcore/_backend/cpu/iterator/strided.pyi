# Only other Cython modules use this one; see strided.pxd.
