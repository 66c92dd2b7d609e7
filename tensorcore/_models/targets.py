"""The formats and schemes that data can be converted to, from the names that people type."""

from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from math import frexp, inf, ldexp, nextafter
from typing import Any

import tensorcore as tc
from tensorcore._dtypes import spellings
from tensorcore._dtypes.limits import is_float, is_integer
from tensorcore._io import file_format
from tensorcore._io.file_format import QuantizedLayout
from tensorcore._io.safetensors import Layout
from tensorcore._ops.quantize.layout import scales_shape
from tensorcore._quant.schemes import NAME_PREFIXES, NAMED, zero_point_format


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

    @cached_property
    def fitting(self) -> tuple[float, float]:
        """The closed range that the scales reach. Clipping within it is the scheme's rounding."""
        scheme = self.scheme
        codes = (tc.iinfo if is_integer(scheme.element) else tc.finfo)(scheme.element)
        extent = (codes.max - codes.min) / 2 if scheme.zero_point else codes.max
        factor = inf if scheme.tensor_scale is True else scheme.tensor_scale or 1
        highest = extent * Cast(scheme.scale, "nearest_even", "native").fitting[1] * factor
        return -highest if codes.min < 0 or scheme.zero_point else 0.0, highest

    def layout(self, shape: tuple[int, ...], axis: int = -1) -> QuantizedLayout:
        scheme, axis = self.scheme, axis % len(shape)
        moved = (*shape[:axis], *shape[axis + 1 :], shape[axis])
        per_block = scales_shape(moved, scheme, len(shape) - 1)
        parts = {
            "codes": Layout(scheme.element, moved),
            "scales": Layout(scheme.scale, per_block),
            "zero_points": Layout(zero_point_format(scheme.element), per_block),
            "tensor_scale": file_format.TENSOR_SCALE,
        }
        return QuantizedLayout(scheme, axis, {r: parts[r] for r in file_format.roles(scheme)})

    def encode(self, values: tc.Tensor, axis: int = -1) -> tc.QuantizedTensor:
        """Clamps, so that what does not fit can be counted."""
        return tc.quantize(values, self.scheme, axis, overflow="saturate")


Target = Cast | Blocks


def parse_target(spelling: str, rounding: str | None = None, overflow: str = "native") -> Target:
    """A format, a named scheme, or either one with options after colons, as in int4:32:f16."""
    base, *options = map(spellings.normalise, spelling.split(":"))
    if base not in NAMED:
        format = _real_format(base)
        if not options:
            return Cast(format, rounding or "nearest_even", overflow)
        base = format.name
    name = ":".join([base, *options])
    return Blocks(tc.scheme(name), name)


def _real_format(name: str) -> tc.DType:
    if name.startswith(NAME_PREFIXES):
        nearest = [known for known in NAMED if name in known] or get_close_matches(name, NAMED)
        raise ValueError(f"unknown scheme {name[:80]!r}; say {' or '.join(nearest or NAMED)}")
    format = tc.dtype(name)
    if format.lanes != 1:
        raise ValueError(f"lanes change neither size nor error: say {format.scalar}, not {format}")
    if not (is_float(format) or is_integer(format)):
        raise ValueError(f"{format} is not a float or integer format")
    return format
