# Only other Cython modules use this one; see shortlist.pxd.
