"""Other libraries' arrays that NumPy cannot pass on: those on a GPU, and some formats."""

from typing import Any

from tensorcore._core.array import Array
from tensorcore._core.device import Device
from tensorcore._interop import dlpack


def gpu_of(source: Any) -> Device | None:
    return None


def borrow(cls: type[Array], source: Any) -> tuple[Array, bool]:
    return dlpack.borrow(cls, source)
