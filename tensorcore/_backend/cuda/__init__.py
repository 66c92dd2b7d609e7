"""The CUDA back end, imported on first use: CuPy's runtime, and kernels compiled per format."""
