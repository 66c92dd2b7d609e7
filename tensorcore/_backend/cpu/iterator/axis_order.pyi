# Only other Cython modules use this one; see axis_order.pxd.
