"""The arguments of the operations that are built on fused functions."""

from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._core.encoded import Encoded
from tensorcore._core.symbolic import Symbolic
from tensorcore._dtypes.descriptor import DType
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.reduce.plans import FLOAT32, require_real


def format_of(value: Any) -> DType:
    return FLOAT32 if isinstance(value, Encoded) else value.dtype


def real_operand(name: str, value: object, device: Device | None = None) -> Any:
    """A tensor. A quantized one stays so, and so does a stand-in from a caller's fused function."""
    if not isinstance(value, Array | Encoded | Symbolic):
        value = operand(value, device)
    require_real(name, format_of(value))
    return value
