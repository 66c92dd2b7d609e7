# Only other Cython modules use this one; see rows.pxd.
