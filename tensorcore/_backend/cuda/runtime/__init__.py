"""Memory, streams, and compiling and launching kernels."""
