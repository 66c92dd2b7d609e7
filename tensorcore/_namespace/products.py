"""Matrix products."""

from tensorcore._ops.products import matmul, vecdot
from tensorcore._ops.tensordot import tensordot

__all__ = ["matmul", "tensordot", "vecdot"]
