"""Quantizing and dequantizing."""
