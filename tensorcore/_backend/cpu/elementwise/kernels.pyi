# Only other Cython modules use this one; see elementwise.pxd.
