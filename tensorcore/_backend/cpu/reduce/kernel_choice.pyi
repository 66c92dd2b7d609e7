# Only other Cython modules use this one; see kernel_choice.pxd.
