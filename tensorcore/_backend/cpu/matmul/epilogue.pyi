# Only other Cython modules use this one; see epilogue.pxd.
