# Only other Cython modules use this one; see factors.pxd.
