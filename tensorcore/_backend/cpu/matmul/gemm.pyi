# Only other Cython modules use this one; see blocked.pxd.
