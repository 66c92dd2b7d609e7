# Only other Cython modules use this one; see conversion.pxd.
