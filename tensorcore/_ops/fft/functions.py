"""The Array API standard's Fourier transforms, which NumPy or CuPy computes."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import TYPE_CHECKING, Any

import numpy

from tensorcore._core.device import Device
from tensorcore._core.policy.resolve import default_device, default_dtype
from tensorcore._core.views import normalise_axes, normalise_axis
from tensorcore._dtypes.limits import is_complex, is_float
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.delegate import delegate_arithmetic, with_lanes
from tensorcore._ops.exchange.importing import as_array, get_tensor_class, operand
from tensorcore._ops.linalg.stacks import inexact_dtype, rounded, working_copy
from tensorcore._ops.manipulation.assembly import roll
from tensorcore._ops.manipulation.shapes import Axes, integers

if TYPE_CHECKING:
    from tensorcore import Tensor

Lengths = Sequence[int] | None
NORMS = ("backward", "ortho", "forward")
TAKE_REAL = ("rfft", "rfftn", "ihfft")
GIVE_REAL = ("irfft", "irfftn", "hfft")


def _transform(name: str, x: Tensor, lengths: list[int], norm: str, **options: object) -> Tensor:
    if norm not in NORMS:
        raise ValueError(f"norm is one of {', '.join(NORMS)}, not {norm!r}")
    if name in TAKE_REAL and is_complex(x.dtype):
        raise TypeError(f"{name} takes real values, not {x.dtype}")
    if min(lengths, default=0) < 1:
        raise ValueError(
            f"{name} needs lengths of 1 or more, not {lengths}; the shape is {x.shape}"
        )
    format = inexact_dtype(x.dtype)

    def call(library: Any, values: Any) -> Any:
        return getattr(library.fft, name)(values, norm=norm, **options)

    result: Tensor = rounded(delegate_arithmetic(call, working_copy(x, format)), format)
    return with_lanes(result, x.dtype.lanes)


def _along_one(name: str, source: object, n: int | None, axis: int, norm: str) -> Tensor:
    x = operand(source)
    axis = normalise_axis(axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if name in GIVE_REAL else x.shape[axis]
    return _transform(name, x, [index(n)], norm, n=index(n), axis=axis)


def _along_many(name: str, source: object, s: Lengths, axes: Lengths, norm: str) -> Tensor:
    x = operand(source)
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    axes = [normalise_axis(axis, x.ndim) for axis in integers(axes)]
    normalise_axes(axes, x.ndim)  # refuses a repeated axis
    lengths = [x.shape[axis] for axis in axes]
    if s is not None and len(s) != len(axes):
        raise ValueError(f"the lengths {s} do not match the axes {axes}")
    if s is not None:
        lengths = [own if n == -1 else n for n, own in zip(integers(s), lengths, strict=True)]
    elif name in GIVE_REAL and axes:
        lengths[-1] = 2 * (lengths[-1] - 1)
    return _transform(name, x, lengths, norm, s=tuple(lengths), axes=tuple(axes))


def fft(x: object, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The discrete Fourier transform along an axis, which is first cut or padded to length `n`."""
    return _along_one("fft", x, n, axis, norm)


def ifft(x: object, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _along_one("ifft", x, n, axis, norm)


def rfft(x: object, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """`fft` of real values, without the negative frequencies: `n // 2 + 1` results."""
    return _along_one("rfft", x, n, axis, norm)


def irfft(x: object, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `rfft`: `n` real values, by default 2 (length - 1)."""
    return _along_one("irfft", x, n, axis, norm)


def hfft(x: object, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """`fft` of a Hermitian signal, from its first half: `n` real values, as in `irfft`."""
    return _along_one("hfft", x, n, axis, norm)


def ihfft(x: object, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return _along_one("ihfft", x, n, axis, norm)


def fftn(
    x: object, /, *, s: Lengths = None, axes: Lengths = None, norm: str = "backward"
) -> Tensor:
    """`fft` along several axes, by default all. `s` has their lengths, where -1 keeps one."""
    return _along_many("fftn", x, s, axes, norm)


def ifftn(
    x: object, /, *, s: Lengths = None, axes: Lengths = None, norm: str = "backward"
) -> Tensor:
    """The inverse of `fftn`."""
    return _along_many("ifftn", x, s, axes, norm)


def rfftn(
    x: object, /, *, s: Lengths = None, axes: Lengths = None, norm: str = "backward"
) -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _along_many("rfftn", x, s, axes, norm)


def irfftn(
    x: object, /, *, s: Lengths = None, axes: Lengths = None, norm: str = "backward"
) -> Tensor:
    """The inverse of `rfftn`."""
    return _along_many("irfftn", x, s, axes, norm)


def _frequencies(name: str, n: int, d: float, dtype: object, device: Device | str | None) -> Tensor:
    place = default_device(device)
    format = default_dtype(place) if dtype is None else as_dtype(dtype)
    if not is_float(format) or format.lanes != 1:
        raise TypeError(f"frequencies need a real float format with one lane, not {format}")
    if index(n) < 1 or d == 0:
        raise ValueError(f"{name} needs a positive n and a spacing other than 0, not {n} and {d}")
    return as_array(get_tensor_class(), getattr(numpy.fft, name)(index(n), float(d)), format, place)


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: object = None, device: Device | str | None = None
) -> Tensor:
    """The frequency of each result of `fft`, for `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: object = None, device: Device | str | None = None
) -> Tensor:
    """The frequency of each result of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(source: object, axes: Axes | None, sign: int) -> Tensor:
    x = operand(source)
    axes = normalise_axes(axes, x.ndim)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axis=axes)


def fftshift(x: object, /, *, axes: Axes | None = None) -> Tensor:
    """A copy with the zero frequency in the middle of these axes, by default all."""
    return _shifted(x, axes, 1)


def ifftshift(x: object, /, *, axes: Axes | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
