"""What running a model finds. Unlike its neighbours, this module needs no torch."""

from typing import NamedTuple

import numpy
from numpy.typing import NDArray

DEFAULT_TOKENS = 2048


class Quality(NamedTuple):
    """Means over the predictions of each next token. `kl` is from the original model, in nats."""

    kl: float
    perplexity: float
    top1: float


class Baseline(NamedTuple):
    """How many tokens were predicted, and the original model's perplexity on them."""

    tokens: int
    perplexity: float


class Sensitivity(NamedTuple):
    """The diagonal of a weight's Fisher information, summed over each row and over each column.

    Columns lie along the blocked axis, and every other index is a row. An output head also has
    `coarse_inputs`: the KL added if its inputs are rounded to int8 in blocks of 256, not of 32.
    """

    rows: NDArray[numpy.float64]
    columns: NDArray[numpy.float64]
    coarse_inputs: float = 0.0
