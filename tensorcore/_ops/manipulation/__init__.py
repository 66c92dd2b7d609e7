"""Functions that rearrange or assemble tensors."""
