"""Only Cython uses this module. Python code sees a stand-in as a `Symbolic`."""
