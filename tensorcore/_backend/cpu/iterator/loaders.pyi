# Only other Cython modules use this one; see loaders.pxd.
