"""The outer loops that run kernels on the CPU."""
