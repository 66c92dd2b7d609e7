# Only other Cython modules use this one; see generators.pxd.
