"""How far converted values are from the originals, added up chunk by chunk."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from functools import cached_property
from math import frexp, hypot, inf, isfinite, isnan, sqrt
from typing import Any, NamedTuple, Self

import numpy
from numpy.typing import NDArray

import tensorcore as tc
from tensorcore._models.chunks import exact_format
from tensorcore._models.differences import differences
from tensorcore._ops.quantize import encode

Floats = NDArray[numpy.floating]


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
    """A chunk of original values, with zeros in place of NaN and infinity."""

    def __init__(self, chunk: tc.Tensor) -> None:
        self._values = widened(chunk, exact_format(chunk))
        self.nans = self.infinities = 0
        self.excluded: NDArray[numpy.bool] | None = None
        self._own = own = _Differences.of(self._values)
        if not own.is_finite:
            self.excluded = ~numpy.isfinite(self._values)
            self._specials = self._values[self.excluded]
            self.nans = _count(numpy.isnan(self._specials))
            self.infinities = self._specials.size - self.nans
            self._values = numpy.where(self.excluded, 0, self._values)
            self._own = own = _Differences.of(self._values)
        self.exact = Accuracy(
            values=self._values.size - self.nans - self.infinities,
            nonzero=own.zeroed,
            not_finite=self.nans + self.infinities,
            data_squares=own.squares,
            largest_value=own.largest,
        )

    @cached_property
    def _wide_values(self) -> Floats:
        return self._values.astype(numpy.float64, copy=False)

    def accuracy_of(
        self, result: tc.Tensor | tc.QuantizedTensor, fitting: tuple[float, float]
    ) -> Accuracy:
        """`fitting` is the closed range of originals that do not overflow the result's format."""
        originals, found = self._values, replace(self.exact)
        if exact_format(result) is tc.float64:
            originals = self._wide_values
        results = widened(result, tc.dtype(originals.dtype))
        if self.excluded is not None:
            before, after = self._specials, results[self.excluded]
            is_same = (before == after) | (numpy.isnan(before) & numpy.isnan(after))
            found.specials_changed = _count(~is_same)
            results = numpy.where(self.excluded, 0, results)
        errors = _Differences.of(originals, results)
        found.zeroed = errors.zeroed
        lost: Any = False
        if errors.is_finite:
            found.largest_error, found.error_squares = errors.largest, errors.squares
        else:
            lost = ~numpy.isfinite(results)
            found.lost, found.largest_error = _count(lost), inf
        if found.lost or self._own.lowest < fitting[0] or self._own.highest > fitting[1]:
            low, high = numpy.array(fitting, numpy.float64)
            found.overflowed = _count((originals < low) | (originals > high) | lost)
        return found


class _Differences(NamedTuple):
    """Of original - result. The range includes zero, and NaN counts as infinite."""

    lowest: float
    highest: float
    squares: Decimal
    zeroed: int

    @classmethod
    def of(cls, originals: Floats, results: Floats | None = None) -> Self:
        """With no results, the figures are those of the originals, and `zeroed` counts nonzeros."""
        lowest, highest, squares, zeroed = differences(originals, results)
        if isnan(squares):
            return cls(-inf, inf, Decimal(0), zeroed)
        exponent = frexp(max(highest, -lowest))[1]
        if abs(exponent) < 400:
            return cls(lowest, highest, Decimal(squares), zeroed)
        scaled = numpy.ldexp(originals if results is None else originals - results, -exponent)
        squares = differences(scaled, None)[2]
        return cls(lowest, highest, Decimal(squares) * Decimal(4) ** exponent, zeroed)

    @property
    def largest(self) -> float:
        return max(self.highest, -self.lowest)

    @property
    def is_finite(self) -> bool:
        return isfinite(self.largest)


def widened(values: tc.Tensor | tc.QuantizedTensor, format: tc.DType = tc.float64) -> Floats:
    """Flat and contiguous, and perhaps a view."""
    if isinstance(values, tc.QuantizedTensor):
        values = values.dequantize(format)
    return numpy.ascontiguousarray(values.astype(format, copy=False).reshape(-1).numpy())


def largest_finite(values: tc.Tensor) -> float:
    """The largest finite magnitude."""
    return encode.largest_finite(values.reshape(-1))


def _count(flags: NDArray[numpy.bool]) -> int:
    return int(numpy.count_nonzero(flags))
