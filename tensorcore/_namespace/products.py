"""Matrix products."""

from tensorcore._ops.linear.products import matmul, vecdot
from tensorcore._ops.linear.tensordot import tensordot

__all__ = ["matmul", "tensordot", "vecdot"]
