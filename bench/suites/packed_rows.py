"""GGUF's types as an embedding table: decoding all of it, and looking rows up."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy

import tensorcore as tc
from bench import peers
from bench.harness import Contest, Row

SHAPE, LOOKED_UP = (2048, 4096), 64


def contest(name: str, looks_up: bool) -> Contest:
    """The gguf package decodes the same blocks, and must give the same values."""
    table = tc.quantize(peers.normal(SHAPE, "float32"), name)
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.gguf")
        tc.save(path, {"table": table})
        blocks = numpy.array(gguf.GGUFReader(path).tensors[0].data)
    decode = partial(gguf.dequantize, qtype=gguf.GGMLQuantizationType[name.upper()])
    ids = numpy.random.default_rng(0).integers(0, SHAPE[0], LOOKED_UP)
    ours = (lambda: table[ids]) if looks_up else table.dequantize
    theirs = (lambda: decode(blocks[ids])) if looks_up else partial(decode, blocks)
    assert numpy.array_equal(ours().numpy(), theirs())
    return Contest(ours, {"gguf": theirs}, ours().size)


def rows() -> Iterator[Row]:
    for name in ("q4_k", "q6_k", "iq4_xs"):
        title = f"dequantize {name} to float32, {SHAPE[0]} x {SHAPE[1]}"
        yield Row(title, None, partial(contest, name, False))
    yield Row(f"look up {LOOKED_UP} rows of q4_k", None, partial(contest, "q4_k", True))
