# Only other Cython modules use this one; see plan.pxd.
