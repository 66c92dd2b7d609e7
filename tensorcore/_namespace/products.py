"""Matrix products."""

from tensorcore._ops.matmul.functions import matmul, vecdot
from tensorcore._ops.matmul.tensordot import tensordot

__all__ = ["matmul", "tensordot", "vecdot"]
