"""Files of tensors: their containers, and how they are read and replaced."""
