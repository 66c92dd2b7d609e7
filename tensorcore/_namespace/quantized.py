"""Quantizing. Its classes are imported eagerly, since a file or a pickle can bring one."""

from tensorcore._ops.blocks.quantize import quantize

__all__ = ["quantize"]
