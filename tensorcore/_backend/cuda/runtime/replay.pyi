# Only other Cython modules use this one; see replay.pxd.
