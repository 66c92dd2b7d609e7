"""The CPU back end: the outer loops over the kernels of `_csrc`, without the GIL."""
