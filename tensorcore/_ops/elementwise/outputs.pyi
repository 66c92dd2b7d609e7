# Only other Cython modules use this one; see outputs.pxd.
