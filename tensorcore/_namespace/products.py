"""Matmul, and the functions built on it."""

from tensorcore._interop.publishing import publish as _publish
from tensorcore._ops.matmul.einsum import einsum as einsum
from tensorcore._ops.matmul.functions import matmul as matmul, vecdot as vecdot
from tensorcore._ops.matmul.tensordot import tensordot as tensordot

_publish("tensorcore", globals())
