"""The formats that data can be converted to, from the names that people type."""

from dataclasses import dataclass
from functools import cached_property
from math import frexp, inf, ldexp, nextafter

import tensorcore as tc
from tensorcore._dtypes.limits import is_float, is_integer
from tensorcore._interop.safetensors import Layout


@dataclass(frozen=True)
class Cast:
    """A plain format, with no scales."""

    dtype: tc.DType
    rounding: str
    overflow: str

    @property
    def name(self) -> str:
        return self.dtype.name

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

    def encode(self, values: tc.Tensor) -> tc.Tensor:
        return values.astype(self.dtype, rounding=self.rounding, overflow=self.overflow)


def _reach(largest: float, step: float) -> float:
    midpoint = largest + step / 2
    return nextafter(midpoint, -inf) if largest / step % 2 else midpoint


Target = Cast


def parse_target(spelling: str, rounding: str | None, overflow: str | None) -> Target:
    format = tc.dtype(spelling)
    if format.lanes != 1:
        raise ValueError(f"lanes change neither size nor error: say {format.scalar}, not {format}")
    if not (is_float(format) or is_integer(format)):
        raise ValueError(f"{format} is not a float or integer format")
    return Cast(format, rounding or "nearest_even", overflow or "native")
