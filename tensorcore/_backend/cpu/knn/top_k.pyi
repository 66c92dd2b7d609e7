# Only other Cython modules use this one; see top_k.pxd.
