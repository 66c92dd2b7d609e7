"""gpt-oss's MXFP4: stacks of experts, with the 16 bytes of each block as a last axis."""

from typing import Any

from tensorcore._io.weights.configs import Config
from tensorcore._io.weights.layers import BYTE, E2M1, E8M0, Entries, Join, Layer, Weight
from tensorcore._io.weights.scaled import read_as
from tensorcore._quant.schemes import NAMED

NAME = "gpt-oss MXFP4"


def find(entries: Entries, is_declared: bool) -> list[str]:
    """transformers' names end in _blocks and _scales, and OpenAI's in .blocks and .scales."""
    stems = [
        stem + mark for mark in "_." for stem in entries.stems(f"{mark}blocks", f"{mark}scales")
    ]
    enough = any if is_declared else all
    return [
        stem
        for stem in stems
        if enough(entries.dtype(stem + ending) in (BYTE, E8M0) for ending in ("blocks", "scales"))
    ]


def joiner(config: Config) -> Join:
    return _join


def _join(layer: Layer) -> Weight:
    blocks, scales = layer.take("blocks", [BYTE], [3, 4]), layer.take("scales", [BYTE, E8M0])
    *outer, count, _ = blocks.shape
    blocks.require((*outer, count, 16), source="32 codes in a block")
    scales.require((*outer, count), source="a scale for each block")
    shape = (*outer, 32 * count)

    def planes() -> dict[str, Any]:
        return {
            "codes": read_as(blocks, E2M1, shape),
            "scales": read_as(scales, E8M0, scales.shape),
        }

    return Weight(layer.stem[:-1], NAMED["mxfp4"], shape, planes)
