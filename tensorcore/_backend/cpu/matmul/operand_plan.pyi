# Only other Cython modules use this one; see factor_plan.pxd.
