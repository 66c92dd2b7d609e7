# Only other Cython modules use this one; see operands.pxd.
