# Only other Cython modules use this one; see product_store.pxd.
