"""FP8 with a scale for each tile, as DeepSeek and transformers store it, or each row or tensor."""

from functools import partial
from math import prod

from tensorcore._io.weights.configs import Config, tile
from tensorcore._io.weights.layers import (
    BYTE,
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    FLOATS,
    INT8,
    Entries,
    Entry,
    Join,
    Layer,
    Weight,
)
from tensorcore._io.weights.scaled import viewed
from tensorcore._quant.schemes import Scheme

NAME = "FP8"

_USUAL_TILE = (128, 128)
_FP4_BLOCK = 32


def find(entries: Entries, is_declared: bool) -> list[str]:
    """A stem is a layer's, or the whole name of a stack of experts."""
    stems = [
        stem.removesuffix("weight") if f".{stem}".endswith(".weight") else stem
        for stem in entries.stems("_scale_inv")
    ]
    if is_declared:
        stems += entries.stems("weight_scale")
        stems += [
            stem
            for stem in entries.stems("scale")
            if entries.dtype(f"{stem}weight") in (E4M3, E5M2, INT8)
        ]
    return list(dict.fromkeys(stems))


def joiner(config: Config) -> Join:
    return partial(_join, tile(config.settings, "weight_block_size"), config.method is None)


def _join(block: tuple[int, int] | None, is_undeclared: bool, layer: Layer) -> Weight:
    leaf = "" if layer.has("_scale_inv") else "weight"
    codes = layer.take(leaf, [E4M3, E5M2, INT8], [2, 3])
    # Despite its name, `weight_scale_inv` multiplies the codes too.
    endings = (f"{leaf}_scale_inv", "weight_scale", "scale")
    scales = layer.take(next(filter(layer.has, endings), endings[0]), [*FLOATS, E8M0, BYTE])
    scale = E8M0 if scales.dtype is BYTE else scales.dtype
    if codes.dtype is INT8:
        scheme = Scheme(E2M1, block=_FP4_BLOCK, scale=scale)
        return viewed(codes.name, codes, scales, scheme, "two fp4 codes a byte, in blocks of 32")
    if block is None and (whole := by_row_or_tensor(codes, scales)):
        return whole
    if block is None and not is_undeclared:
        raise ValueError("it has a scale for each tile, but the config has no 'weight_block_size'")
    rows, columns = block or _USUAL_TILE
    whose = "the config's" if block else "no config, and so"
    source = f"{whose} tiles of {rows} x {columns}"
    scheme = Scheme(codes.dtype, block=(rows, columns), scale=scale)
    return viewed(codes.name, codes, scales, scheme, source)


def by_row_or_tensor(codes: Entry, scales: Entry) -> Weight | None:
    """The weight, if there is one scale in all, one for each row, or one for each expert."""
    *experts, rows, columns = codes.shape
    block: str | tuple[int, int]
    if prod(scales.shape) == 1:
        block = "tensor"
    elif scales.shape in ((*experts, rows), (*experts, rows, 1)):
        block = "row"
    elif scales.shape == (*experts, 1, 1):
        block = rows, columns
    else:
        return None
    scheme = Scheme(codes.dtype, block=block, scale=E8M0 if scales.dtype is BYTE else scales.dtype)
    return viewed(codes.name, codes, scales, scheme, "one scale")
