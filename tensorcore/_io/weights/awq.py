"""AWQ's GEMM layout: (in, out), with eight outputs interleaved in each word."""

from functools import partial
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._io.file_errors import quoted
from tensorcore._io.weights.configs import Config, length, option, records
from tensorcore._io.weights.groups import describe, group_size
from tensorcore._io.weights.layers import FLOATS, INT32, Entries, Join, Layer, Weight, ceil_div
from tensorcore._io.weights.packing import fields, gathered_words, transposed, unsigned
from tensorcore._ops.cast.convert import reshape
from tensorcore._quant.schemes import Scheme

NAME = "AWQ"

_UINT4 = unsigned(4)
# Where each of its eight outputs lies in a word.
_NIBBLES = numpy.array([0, 4, 1, 5, 2, 6, 3, 7])
# AutoAWQ's own file has older names for these settings.
_OLD_NAMES = {"w_bit": "bits", "q_group_size": "group_size"}


def find(entries: Entries, is_declared: bool) -> list[str]:
    return entries.stems("qweight", "qzeros")


def joiner(config: Config) -> Join:
    own = config.settings
    settings = {new: own[old] for old, new in _OLD_NAMES.items() if old in own} | own
    for key in ("version", "format", "checkpoint_format"):
        if (version := option(settings, key, "gemm", str).lower()) != "gemm":
            raise ValueError(f"AWQ's {quoted(version)} layout is not read; gemm is")
    if option(settings, "backend", None, str) == "llm-awq":
        raise ValueError("AWQ's 'llm-awq' layout is not read; gemm is")
    if (bits := length(settings, "bits", 4)) != 4:
        raise ValueError(f"AWQ is read only with 4 bits, but the config says {bits}")
    overrides = [*records(settings, "dynamic"), *records(settings, "extra_config")]
    groups = dict.fromkeys(group_size(settings | each) for each in ({}, *overrides))
    return partial(_join, list(groups))


def _join(choices: list[int | None], layer: Layer) -> Weight:
    packed, zeros = (layer.take(ending, [INT32], [2]) for ending in ("qweight", "qzeros"))
    scales = layer.take("scales", FLOATS, [2])
    inputs, words = packed.shape
    fits = [each for each in choices if ceil_div(inputs, each or inputs) == scales.shape[0]]
    if len({min(each or inputs, inputs) for each in fits}) > 1:
        raise ValueError("its shapes fit several of the config's settings")
    group = (fits or choices)[0]
    groups, source = ceil_div(inputs, group or inputs), f"the config's {describe(4, group)}"
    scales.require((groups, 8 * words), source=source)
    zeros.require((groups, words), source=source)
    scheme = Scheme(_UINT4, block=group or "row", scale=scales.dtype, zero_point=True)

    def planes() -> dict[str, Any]:
        codes, points = _by_output(packed.read()), _by_output(zeros.read())
        return {"codes": codes, "scales": transposed(scales.read()), "zero_points": points}

    return Weight(f"{layer.stem}weight", scheme, (8 * words, inputs), planes, _UINT4)


def _by_output(words: Array) -> Array:
    """Each column of words becomes the rows of its eight outputs."""
    rows, columns = words.shape
    # The last row repeats, so that each output starts a word.
    padded = numpy.minimum(numpy.arange(8 * ceil_div(rows, 8)), rows - 1)
    gathered = gathered_words(words, (_NIBBLES[:, None] + 8 * padded).ravel(), 4)
    return fields(reshape(gathered, (8 * columns, -1)), _UINT4, rows)
