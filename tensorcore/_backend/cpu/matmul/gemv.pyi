# Only other Cython modules use this one; see thin.pxd.
