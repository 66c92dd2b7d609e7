"""The formats and schemes that data can be converted to, from the names that people type."""

from dataclasses import dataclass, field
from functools import cached_property
from math import frexp, inf, ldexp, nextafter
from typing import Any

import tensorcore as tc
from tensorcore._dtypes import spellings
from tensorcore._dtypes.limits import is_float, is_integer
from tensorcore._io.layouts import Layout, QuantizedLayout, quantized_layout
from tensorcore._quant.schemes import means_scheme


@dataclass(frozen=True)
class Cast:
    """A plain format, with no scales."""

    dtype: tc.DType
    rounding: str
    overflow: str

    @property
    def name(self) -> str:
        return self.dtype.name

    @property
    def element(self) -> tc.DType:
        return self.dtype

    @property
    def tile_rows(self) -> int:
        return 1

    @cached_property
    def fitting(self) -> tuple[float, float]:
        """The closed range of values whose nearest neighbour, ties to even, is in the format."""
        if is_integer(self.dtype):
            limits = tc.iinfo(self.dtype)
            return -_reach(-limits.min, 1), _reach(limits.max, 1)
        info = tc.finfo(self.dtype)
        highest = _reach(info.max, ldexp(info.eps, frexp(info.max)[1] - 1))
        return -highest if info.signed else 0.0, highest

    def layout(self, shape: tuple[int, ...]) -> Layout:
        return Layout(self.dtype, shape)

    def encode(self, values: tc.Tensor, rng: Any = None, out: tc.Tensor | None = None) -> tc.Tensor:
        return values.astype(
            self.dtype, rounding=self.rounding, overflow=self.overflow, rng=rng, out=out
        )


def _reach(largest: float, step: float) -> float:
    midpoint = largest + step / 2
    return nextafter(midpoint, -inf) if largest / step % 2 else midpoint


@dataclass(frozen=True)
class Blocks:
    """A scheme: a format with scales."""

    scheme: tc.Scheme
    name: str = field(compare=False)

    @property
    def element(self) -> tc.DType:
        return self.scheme.element

    @property
    def tile_rows(self) -> int:
        return self.scheme.block_rows

    @cached_property
    def fitting(self) -> tuple[float, float]:
        """The closed range that the scales reach. Clipping within it is the scheme's rounding."""
        scheme, inner = self.scheme, self.scheme.scale
        lowest, extent = _code_range(scheme)
        if isinstance(inner, tc.Scheme):
            largest_scale = _code_range(inner)[1] * _largest(inner.scale_format)
        else:
            largest_scale = _largest(inner)
        if scheme.offset:
            return -largest_scale, extent * largest_scale
        if scheme.zero_point:
            extent = (extent - lowest) / 2
        factor = inf if scheme.tensor_scale is True else scheme.tensor_scale or 1
        highest = extent * largest_scale * factor
        return -highest if lowest < 0 or scheme.zero_point else 0.0, highest

    def layout(self, shape: tuple[int, ...], axis: int = -1) -> QuantizedLayout:
        return quantized_layout(self.scheme, shape, axis % len(shape))

    def encode(self, values: tc.Tensor, axis: int = -1) -> tc.QuantizedTensor:
        """Clamps, so that what does not fit can be counted."""
        return tc.quantize(values, self.scheme, axis, overflow="saturate")


def _code_range(scheme: tc.Scheme) -> tuple[float, float]:
    if scheme.codebook:
        return min(scheme.codebook), max(map(abs, scheme.codebook))
    codes = (tc.iinfo if is_integer(scheme.element) else tc.finfo)(scheme.element)
    return codes.min, codes.max


def _largest(format: tc.DType) -> float:
    return Cast(format, "nearest_even", "native").fitting[1]


Target = Cast | Blocks
Format = str | tc.DType | tc.Scheme


def parse_target(format: Format, rounding: str | None = None, overflow: str = "native") -> Target:
    """A format, a named scheme, or either one with options after colons, as in int4:32:f16."""
    if isinstance(format, tc.Scheme):
        return Blocks(format, str(format))
    spelling = format if isinstance(format, str) else tc.dtype(format).name
    base, *options = map(spellings.normalise, spelling.split(":"))
    if not (isinstance(format, str) and means_scheme(base)):
        element = _real_format(base)
        if not options:
            return Cast(element, rounding or "nearest_even", overflow)
        base = element.name
    name = ":".join([base, *options])
    return Blocks(tc.scheme(name), name)


def _real_format(name: str) -> tc.DType:
    format = tc.dtype(name)
    if format.lanes != 1:
        raise ValueError(f"lanes change neither size nor error: say {format.scalar}, not {format}")
    if not (is_float(format) or is_integer(format)):
        raise ValueError(f"{format} is not a float or integer format")
    return format
