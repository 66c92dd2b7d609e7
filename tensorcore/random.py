"""Random samples in any format, drawn from Philox in a wide format and rounded once.

The samplers are methods of a `Generator`, and also functions here, which draw from the current
stream's generator. Their parameters may be arrays, which broadcast to `size`.
"""

import typing as _typing

from tensorcore._interop.other_names import missing as _missing
from tensorcore._interop.publishing import publish as _publish
from tensorcore._tensor.random import (
    Generator,
    bernoulli,
    choice,
    default_rng,
    exponential,
    integers,
    normal,
    permutation,
    random,
    seed,
    standard_normal,
    truncated_normal,
    uniform,
)

__all__ = [
    "Generator",
    "bernoulli",
    "choice",
    "default_rng",
    "exponential",
    "integers",
    "normal",
    "permutation",
    "random",
    "seed",
    "standard_normal",
    "truncated_normal",
    "uniform",
]

_publish(__name__)

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _missing(__name__, name)
