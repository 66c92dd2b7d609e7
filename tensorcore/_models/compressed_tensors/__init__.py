"""Models in the layout of compressed-tensors, which transformers loads."""
