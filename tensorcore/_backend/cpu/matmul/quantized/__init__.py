"""Products of two quantized operands, summed as integers."""
