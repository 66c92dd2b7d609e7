# Only other Cython modules use this one; see tiles.pxd.
