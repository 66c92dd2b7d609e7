"""Between the bytes of a quantized GGUF tensor and a scheme's planes."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.device import device
from tensorcore._core.encoded import Encoded
from tensorcore._io.containers import gguf_kernels
from tensorcore._io.containers.gguf_types import NVFP4, TYPES, TensorType
from tensorcore._io.layouts import QuantizedLayout
from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.exporting import to_bytes
from tensorcore._ops.exchange.importing import get_tensor_class

# In the kernels' order.
_ROLES = ("codes", "scales", "super_scales", "offsets", "super_offsets")
_CHUNK_BYTES = 4 << 20
_ABSENT = memoryview(b"")


def to_planes(kind: TensorType, layout: QuantizedLayout, blocks: memoryview) -> dict[str, Array]:
    """New planes, with the numbers that the blocks hold."""
    planes: dict[str, Array] = {
        role: allocate_shaped(get_tensor_class(), *plane, device("cpu"))
        for role, plane in layout.planes.items()
    }
    data = {role: to_bytes(plane) for role, plane in planes.items()}
    grid = _grid(kind.name) if kind.levels else b""
    gguf_kernels.to_planes(kind.number, blocks, _in_order(data), grid)
    _check_mxfp4(kind, data)
    if kind is NVFP4:
        _read_unsigned_scales(data["scales"])
    return planes


def to_blocks(kind: TensorType, q: Encoded) -> Iterator[memoryview]:
    """The tensor's bytes, a chunk at a time. Each chunk overwrites the last."""
    planes = {role: plane for role, plane in q.planes().items() if role in _ROLES}
    data = {role: to_bytes(moved(plane, device("cpu"))) for role, plane in planes.items()}
    _check_mxfp4(kind, data)
    if kind is NVFP4:
        data = _with_unsigned_scales(data)
    count, step = q.size // kind.block, _CHUNK_BYTES // kind.nbytes
    buffer = memoryview(bytearray(min(count, step) * kind.nbytes))
    for first in range(0, count, step):
        end = min(first + step, count)
        parts = [p[len(p) // count * first : len(p) // count * end] for p in _in_order(data)]
        blocks = buffer[: (end - first) * kind.nbytes]
        gguf_kernels.to_blocks(kind.number, parts, blocks)
        yield blocks


def _in_order(data: Mapping[str, memoryview]) -> list[memoryview]:
    return [data.get(role, _ABSENT) for role in _ROLES]


def _codes(data: memoryview) -> Any:
    return numpy.frombuffer(data, "uint8")


@cache
def _grid(name: str) -> bytes:
    """The grids are arbitrary tables, found by a search, so they come from their authors."""
    try:
        quants = import_module("gguf.quants")
    except ImportError:
        raise ImportError(
            f"reading {name} needs the gguf package: pip install 'gguf>=0.19'", name="gguf"
        ) from None
    source = getattr(quants, name.upper())
    source.init_grid()
    return bytes(numpy.searchsorted(TYPES[name].levels, source.grid).astype("uint8").data)


def _check_mxfp4(kind: TensorType, data: Mapping[str, memoryview]) -> None:
    """OCP reads the last scale as NaN, and ggml as 2^128, though its own check rejects it."""
    if kind.name == "mxfp4" and _codes(data["scales"]).max(initial=0) == 0xFF:
        raise ValueError("one of its scales is NaN, which mxfp4 in GGUF does not allow")


def _read_unsigned_scales(data: memoryview) -> None:
    """ggml ignores the sign of NVFP4's scales, and reads the code of NaN as zero."""
    scales = _codes(data)
    if scales.max(initial=0) >= 0x7F:
        if scales.max() == 0xFF:
            raise ValueError("one of its scales is 0xFF, which is no number in e4m3")
        scales[scales == 0x7F] = 0
        scales &= 0x7F


def _with_unsigned_scales(data: dict[str, memoryview]) -> dict[str, memoryview]:
    """A negative scale gives its sign to its 16 codes."""
    scales = _codes(data["scales"])
    if scales.max(initial=0) < 0x7F:
        return data
    if (scales & 0x7F).max() == 0x7F:
        raise ValueError("one of its scales is NaN, which nvfp4 in GGUF would read as a number")
    codes = _codes(data["codes"]).reshape(-1, 8) ^ (scales >> 7)[:, None] * numpy.uint8(0x88)
    return {"codes": codes.reshape(-1).data, "scales": (scales & 0x7F).data}
