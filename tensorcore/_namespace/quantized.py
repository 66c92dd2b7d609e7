"""Quantizing. Its classes are imported eagerly, since a file or a pickle can bring one."""

from tensorcore._ops.quantize.encode import quantize

__all__ = ["quantize"]
