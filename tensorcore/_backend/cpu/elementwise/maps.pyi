# Only other Cython modules use this one; see maps.pxd.
