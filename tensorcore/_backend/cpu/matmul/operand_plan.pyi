# Only other Cython modules use this one; see operand_plan.pxd.
