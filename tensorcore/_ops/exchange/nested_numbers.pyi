# Only other Cython modules use this one; see nested_numbers.pxd.
