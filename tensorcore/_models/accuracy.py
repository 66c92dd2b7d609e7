"""How far converted values are from the originals, added up chunk by chunk."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from math import frexp, hypot, inf, isfinite, sqrt
from typing import Any, Self

import numpy
from numpy.typing import NDArray

import tensorcore as tc
from tensorcore._ops.quantize import encode

Floats = NDArray[numpy.float64]


@dataclass
class Accuracy:
    """Figures over the finite originals. Sums of squares are decimals, which cannot overflow."""

    values: int = 0
    nonzero: int = 0
    overflowed: int = 0
    lost: int = 0  # became NaN or infinity
    zeroed: int = 0
    not_finite: int = 0  # among the originals
    specials_changed: int = 0  # NaN or infinity that became something else
    data_squares: Decimal = Decimal(0)
    error_squares: Decimal = Decimal(0)
    largest_value: float = 0.0
    largest_error: float = 0.0

    def __iadd__(self, other: Self) -> Self:
        for name in (field.name for field in fields(self)):
            figures = getattr(self, name), getattr(other, name)
            setattr(self, name, max(figures) if name.startswith("largest") else sum(figures))
        return self

    @property
    def relative_error(self) -> float:
        if self.lost or (self.error_squares and not self.data_squares):
            return inf
        return float((self.error_squares / (self.data_squares or 1)).sqrt())

    def share(self, count: int) -> float:
        return count / self.values if self.values else 0.0


def total(accuracies: Iterable[Accuracy]) -> Accuracy:
    result = Accuracy()
    for accuracy in accuracies:
        result += accuracy
    return result


def mean_relative_error(accuracies: Iterable[Accuracy]) -> float:
    """The root mean square over tensors, so that none hides the rest by its size or magnitude."""
    errors = [each.relative_error for each in accuracies if each.nonzero or each.relative_error]
    return hypot(*errors) / sqrt(len(errors) or 1)


class Reference:
    """A chunk of original values in float64, with zeros in place of NaN and infinity."""

    def __init__(self, chunk: tc.Tensor) -> None:
        self.values = widened(chunk)
        self.nans = self.infinities = 0
        self.excluded: NDArray[numpy.bool] | None = None
        self.lowest, self.highest = _extremes(self.values)
        if not (isfinite(self.lowest) and isfinite(self.highest)):
            self.excluded = ~numpy.isfinite(self.values)
            self._specials = self.values[self.excluded]
            self.nans = _count(numpy.isnan(self._specials))
            self.infinities = self._specials.size - self.nans
            self.values[self.excluded] = 0
            self.lowest, self.highest = _extremes(self.values)
        largest = max(self.highest, -self.lowest)
        self._is_nonzero = self.values != 0
        self.exact = Accuracy(
            values=self.values.size - self.nans - self.infinities,
            nonzero=_count(self._is_nonzero),
            not_finite=self.nans + self.infinities,
            data_squares=_sum_of_squares(self.values, largest),
            largest_value=largest,
        )

    def accuracy_of(
        self, result: tc.Tensor | tc.QuantizedTensor, fitting: tuple[float, float]
    ) -> Accuracy:
        """`fitting` is the closed range of originals that do not overflow the result's format."""
        errors, found = widened(result), replace(self.exact)
        if self.excluded is not None:
            before, after = self._specials, errors[self.excluded]
            is_same = (before == after) | (numpy.isnan(before) & numpy.isnan(after))
            found.specials_changed = _count(~is_same)
            errors[self.excluded] = 0
        found.zeroed = _count((errors == 0) & self._is_nonzero)
        errors -= self.values
        lowest, highest = _extremes(errors)
        lost: Any = False
        if isfinite(lowest) and isfinite(highest):
            found.largest_error = max(abs(highest), abs(lowest))
            found.error_squares = _sum_of_squares(errors, found.largest_error)
        else:
            lost = ~numpy.isfinite(errors)
            found.lost, found.largest_error = _count(lost), inf
        if found.lost or self.lowest < fitting[0] or self.highest > fitting[1]:
            found.overflowed = _count(
                (self.values < fitting[0]) | (self.values > fitting[1]) | lost
            )
        return found


def widened(values: tc.Tensor | tc.QuantizedTensor) -> Floats:
    """A flat copy."""
    wide = (
        values.astype("float64") if isinstance(values, tc.Tensor) else values.dequantize("float64")
    )
    return wide.reshape(-1).numpy()


def largest_finite(values: tc.Tensor) -> float:
    """The largest finite magnitude."""
    return encode.largest_finite(values.reshape(-1))


def _count(flags: NDArray[numpy.bool]) -> int:
    return int(numpy.count_nonzero(flags))


def _extremes(values: Floats) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _sum_of_squares(values: Floats, largest: float) -> Decimal:
    exponent = frexp(largest)[1]
    # einsum, since a BLAS dot would start threads of its own beside ours.
    if abs(exponent) < 400:
        return Decimal(float(numpy.einsum("i,i", values, values)))
    scaled = numpy.ldexp(values, -exponent)
    return Decimal(float(numpy.einsum("i,i", scaled, scaled))) * Decimal(4) ** exponent
