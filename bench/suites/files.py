"""Opening a GGUF file, and reading one of its tensors, from the page cache."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import numpy

import tensorcore as tc
from bench.harness import Contest, Row

SHAPE, TOKENS, TENSORS = (4096, 4096), 50_000, 300
TYPES = ("q4_0", "q8_0", "q4_k", "q6_k", "iq2_xs")
_folder = TemporaryDirectory()


def opening() -> Contest:
    path = Path(_folder.name, "vocabulary.gguf")
    tokens = [f"token{number}" for number in range(TOKENS)]
    tensors = {f"blk.{number}.weight": tc.ones((8, 32)) for number in range(TENSORS)}
    tc.save(path, tensors, {"tokenizer.ggml.tokens": tokens})
    assert tc.load_metadata(path) == {"tokenizer.ggml.tokens": tokens}
    return Contest(partial(tc.load, path), {"gguf": partial(gguf.GGUFReader, path)})


def reading(name: str, to_float: bool) -> Contest:
    """The gguf package has no packed tensors, so a plain copy of the bytes stands in for it."""
    path, kind = Path(_folder.name, f"{name}.gguf"), gguf.GGMLQuantizationType[name.upper()]
    # Bytes under 64 make any float16 finite.
    shape = gguf.quant_shape_to_byte_shape(SHAPE, kind)
    blocks = numpy.random.default_rng(0).integers(0, 64, shape, numpy.uint8)
    writer = gguf.GGUFWriter(path, "none")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    def ours() -> Any:
        return tc.load(path)["w"]

    def theirs() -> Any:
        return gguf.GGUFReader(path).tensors[0].data

    assert numpy.array_equal(ours().dequantize(), gguf.dequantize(theirs(), kind))
    size = SHAPE[0] * SHAPE[1]
    if to_float:
        peer = {"gguf": lambda: gguf.dequantize(theirs(), kind)}
        return Contest(lambda: ours().dequantize(), peer, size)
    return Contest(ours, {"copy": lambda: theirs().copy()}, size)


def rows() -> Iterator[Row]:
    yield Row(f"open GGUF, {TENSORS} tensors and {TOKENS:,} tokens", None, opening)
    for to_float, result in ((False, "planes"), (True, "float32")):
        for name in TYPES:
            title = f"read {name} into {result}, {SHAPE[0]} x {SHAPE[1]}"
            yield Row(title, None, partial(reading, name, to_float))
