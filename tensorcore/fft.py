"""Discrete Fourier transforms of any format, lane by lane, computed in float32 or wider.

`norm` says which direction divides by the length: "backward", "forward", or "ortho" for its square
root in both.
"""

import typing as _typing

from tensorcore._interop.other_names import missing as _missing
from tensorcore._interop.publishing import publish as _publish
from tensorcore._ops.fft.functions import (
    fft,
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfftn,
    rfft,
    rfftfreq,
    rfftn,
)

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

_publish(__name__)

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _missing(__name__, name)
