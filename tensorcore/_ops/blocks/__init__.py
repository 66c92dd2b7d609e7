"""Block-scaled tensors."""
