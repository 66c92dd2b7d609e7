# Only other Cython modules use this one; see picks.pxd.
