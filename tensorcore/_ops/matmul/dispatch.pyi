# Only other Cython modules use this one; see dispatch.pxd.
