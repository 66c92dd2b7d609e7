# Only other Cython modules use this one; see walk.pxd.
