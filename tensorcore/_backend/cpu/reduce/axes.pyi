# Only other Cython modules use this one; see axes.pxd.
