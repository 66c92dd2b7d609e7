# Only other Cython modules use this one; see driver.pxd.
