"""bitsandbytes: nf4 and fp4, with or without double quantization, and LLM.int8()."""

from functools import lru_cache, partial
from math import gcd, prod
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import finfo
from tensorcore._io.containers.safetensors_header import field, parse_object
from tensorcore._io.file_errors import blaming, quoted
from tensorcore._io.layouts import checked_shape
from tensorcore._io.weights.configs import Config, Settings, length, option
from tensorcore._io.weights.layers import (
    BYTE,
    FLOAT32,
    FLOATS,
    INT8,
    Entries,
    Entry,
    Join,
    Layer,
    Shape,
    Weight,
    ceil_div,
    scales_shape,
)
from tensorcore._io.weights.packing import fields, host_array, unsigned, with_nibbles_swapped
from tensorcore._ops.cast.convert import reshape
from tensorcore._ops.exchange.exporting import to_bytes, to_native, to_scalar
from tensorcore._quant.schemes import Scheme

NAME = "bitsandbytes"

_STATES = {f"weight.quant_state.bitsandbytes__{kind}": kind for kind in ("nf4", "fp4")}
_MAX_STATE_BYTES = 1 << 16
_INT8_ROWS = Scheme(INT8, block="row")


def find(entries: Entries, is_declared: bool) -> list[str]:
    return entries.stems(*_STATES, "weight.absmax", "weight.quant_map", "SCB")


def joiner(config: Config) -> Join:
    return partial(_join, config.settings)


def _join(settings: Settings, layer: Layer) -> Weight:
    is_int8 = layer.has("SCB")
    own, other = ("load_in_8bit", "load_in_4bit")[:: 1 if is_int8 else -1]
    if option(settings, other, False, bool) and not option(settings, own, False, bool):
        raise ValueError(f"it has {8 if is_int8 else 4} bits, but the config says {other}")
    return _join_int8(layer) if is_int8 else _join_4bit(settings, layer)


def _join_int8(layer: Layer) -> Weight:
    codes, largest = layer.take("weight", [INT8], [2]), layer.take("SCB", FLOATS)
    largest.require(codes.shape[:1], source=f"{codes.shape[0]} rows")
    if layer.has("weight_format") and to_scalar(_one_byte(layer, "weight_format")):
        raise ValueError("bitsandbytes' tiled int8 (col32, col_turing, col_ampere) is not read")

    @in_default_float_mode
    def planes() -> dict[str, Any]:
        with numpy.errstate(all="ignore"):
            scales = to_native(largest.read()) / numpy.float32(127)
        return {"codes": codes.read(), "scales": host_array(scales)}

    return Weight(codes.name, _INT8_ROWS, codes.shape, planes)


def _one_byte(layer: Layer, ending: str) -> Array:
    return layer.take(ending, [BYTE], [0]).read()


def _join_4bit(settings: Settings, layer: Layer) -> Weight:
    # `quant_storage` may have viewed the bytes as floats, so that FSDP can shard them.
    packed = layer.take("weight", [BYTE, INT8, *FLOATS], [1, 2])
    state, shape = _state(settings, layer)
    size, source = prod(shape), f"the quant_state's shape {quoted(shape)}"
    if prod(packed.shape) * packed.dtype.bits // 8 != ceil_div(size, 2):
        raise ValueError(f"{quoted(packed.name)} is not of the size that {source} needs")
    stored_block = min(length(state, "blocksize"), size)
    is_nested = "nested_blocksize" in state or layer.has("weight.nested_absmax")
    if option(settings, "bnb_4bit_use_double_quant", is_nested, bool) != is_nested:
        raise ValueError(f"the config's 'bnb_4bit_use_double_quant' should be {is_nested}")
    largest = layer.take("weight.absmax", [BYTE] if is_nested else [FLOAT32])
    blocks = ceil_div(size, stored_block)
    largest.require((blocks,), source=f"{source} in blocks of {stored_block}")
    # The stored blocks run on from row to row. Shorter ones that repeat a scale stay within rows.
    block = gcd(stored_block, shape[-1])
    repeats, table = stored_block // block, _table(layer, "weight.quant_map", 16)
    scheme, supers, offset = _scheme(table, block), None, 0.0
    if is_nested:
        nested_block = length(state, "nested_blocksize")
        supers = layer.take("weight.nested_absmax", [FLOAT32])
        supers.require((ceil_div(blocks, nested_block),), source=f"{blocks} blocks")
        nested_table, offset = _table(layer, "weight.nested_quant_map", 256), _offset(state)
        scheme = _scheme(table, block, nested_table, nested_block * repeats)

    def planes() -> dict[str, Any]:
        # bitsandbytes puts the first of two codes in the high bits.
        codes = fields(with_nibbles_swapped(packed.read()), unsigned(4), size)
        scales = _repeated(largest, repeats, scales_shape(scheme, shape))
        nested = {"super_scales": supers.read(), "scale_offset": offset} if supers else {}
        return {"codes": reshape(codes, shape), "scales": scales, **nested}

    return Weight(packed.name, scheme, shape, planes)


def _state(settings: Settings, layer: Layer) -> tuple[Settings, Shape]:
    ending = next(filter(layer.has, _STATES), next(iter(_STATES)))
    entry, kind = layer.take(ending, [BYTE], [1]), _STATES[ending]
    if (declared := option(settings, "bnb_4bit_quant_type", kind, str)) != kind:
        raise ValueError(f"it is {kind}, but the config says {quoted(declared)}")
    with blaming("its quant_state is damaged"):
        if entry.shape[0] > _MAX_STATE_BYTES:
            raise ValueError(f"it has {entry.shape[0]:,} bytes")
        state = parse_object(bytes(to_bytes(entry.read())))
        shape = checked_shape(field(state, "shape", list))
        if not shape:
            raise ValueError("the shape has no axes")
    return state, shape


@in_default_float_mode
def _offset(state: Settings) -> float:
    offset = option(state, "nested_offset", None, float, int)
    if offset is None or not abs(offset) <= finfo(FLOAT32).max:
        raise ValueError(f"its quant_state's 'nested_offset' cannot be {quoted(offset)}")
    return float(numpy.float32(offset))


def _table(layer: Layer, ending: str, count: int) -> bytes:
    entry = layer.take(ending, [FLOAT32])
    entry.require((count,), source=f"{count} codes")
    return bytes(to_bytes(entry.read()))


@lru_cache(16)
def _scheme(table: bytes, block: int, nested_table: bytes = b"", nested_block: int = 0) -> Scheme:
    scheme = Scheme("uint4", block=block, codebook=numpy.frombuffer(table, "<f4"))
    if not nested_table:
        return scheme
    scale = Scheme(BYTE, block=nested_block, codebook=numpy.frombuffer(nested_table, "<f4"))
    return scheme.replace(scale=scale, flat_scales=True)


def _repeated(scales: Entry, repeats: int, shape: Shape) -> Array:
    if repeats == 1:
        return reshape(scales.read(), shape)
    return host_array(to_native(scales.read()).repeat(repeats)[: prod(shape)].reshape(shape))
