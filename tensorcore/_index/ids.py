"""The ids of a segment's rows, and which of those rows have been removed. All are on the host."""

from collections.abc import Iterator, Sequence, Set
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy
from numpy.typing import NDArray

from tensorcore._core.array import Array
from tensorcore._index.lookup import positions_of
from tensorcore._ops.exchange.exporting import to_native
from tensorcore._ops.exchange.importing import operand
from tensorcore._ops.knn.operands import UINT1

Integers = NDArray[numpy.int64]
MOST_ID = (1 << 63) - 1


def checked_ids(given: object, role: str, any_shape: bool = False) -> Integers:
    """An int64 copy of one id, or of a vector of them."""
    if isinstance(given, Array) or hasattr(given, "__cuda_array_interface__"):
        tensor = operand(given)
        if tensor.dtype is UINT1:
            raise TypeError(f"{role} must be integers, not flags of uint1")
        values = to_native(tensor)
    elif isinstance(given, range) and abs(given.start) + abs(given.stop) < 1 << 53:
        # NumPy finds the length in float64.
        values = numpy.arange(given.start, given.stop, given.step)
    else:
        given = list(given) if isinstance(given, Set | Iterator) else given
        values = numpy.asarray(given)
        # NumPy gives an empty list, or one with integers beyond int64, a type that is not integral.
        if values.dtype.kind in "fO" and isinstance(given, int | Sequence):
            entries = numpy.array(given, object)
            if all(isinstance(entry, Integral) for entry in entries.flat):
                values = entries
    is_python = values.dtype == object and all(isinstance(v, Integral) for v in values.flat)
    if values.dtype.kind not in "iu" and not is_python:
        raise TypeError(f"{role} must be integers, not {values.dtype}")
    if values.ndim > 1 and not any_shape:
        raise ValueError(f"{role} must be a vector, not of the shape {values.shape}")
    if values.dtype.kind != "i" and values.size:
        for value in (int(values.min()), int(values.max())):
            if not -MOST_ID - 1 <= value <= MOST_ID:
                raise OverflowError(f"{role} must fit int64, and {value} does not")
    return values.astype(numpy.int64)


def distinct(ids: Integers) -> Integers:
    """In ascending order. `numpy.unique` hashes, which is several times slower."""
    flat = ids.reshape(-1)
    if len(flat) < 2 or (flat[1:] > flat[:-1]).all():
        return flat
    ordered = numpy.sort(flat)
    is_first = numpy.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def first_repeated(ordered: Integers) -> int | None:
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    return int(repeats[0]) if len(repeats) else None


class Ids(NamedTuple):
    """The distinct ids of one or more rows."""

    size: int
    lowest: int
    highest: int
    listed: Integers | None = None  # None if they count up from `lowest`
    order: Integers | None = None  # the positions by ascending id; None if the ids ascend

    @classmethod
    def counting(cls, first: int, size: int) -> Self:
        if first + size - 1 > MOST_ID:
            raise OverflowError("the next ids do not fit int64; pass ids=")
        return cls(size, first, first + size - 1)

    @classmethod
    def of(cls, values: Integers) -> Self:
        size = len(values)
        if size == 1 or (values[1:] > values[:-1]).all():
            lowest, highest = int(values[0]), int(values[-1])
            return cls(size, lowest, highest, None if highest - lowest + 1 == size else values)
        order = values.argsort().astype(numpy.int64, copy=False)
        ordered = values[order]
        if (repeated := first_repeated(ordered)) is not None:
            raise ValueError(f"ids must be distinct, but {repeated} is given twice")
        return cls(size, int(ordered[0]), int(ordered[-1]), values, order)

    def values(self) -> Integers:
        if self.listed is None:
            return numpy.arange(self.size, dtype=numpy.int64) + self.lowest
        return self.listed

    def ascending(self) -> Integers:
        return self.values() if self.order is None else self.values()[self.order]

    def find(self, wanted: Integers) -> tuple[Integers, Integers]:
        """Which of some ascending ids are here, as places among them, and their rows."""
        start, stop = wanted.searchsorted(self.lowest), wanted.searchsorted(self.highest, "right")
        places, inside = numpy.arange(start, stop), wanted[start:stop]
        if self.listed is None or start == stop:
            return places, inside - self.lowest
        positions = positions_of(inside, self.listed, self.order)
        is_here = positions >= 0
        return places[is_here], positions[is_here]


class Removals:
    """The positions of a segment's removed rows, as a sparse set that later states extend in place.

    A state reads only the first `count` entries of `log`, and believes a row's slot only if it
    points at that row among them. So it never sees a later removal, nor one that was abandoned.
    """

    __slots__ = ("count", "log", "mask", "slots")

    def __init__(self, log: NDArray[Any], slots: NDArray[Any], count: int) -> None:
        self.log, self.slots, self.count = log, slots, count
        self.mask: Array | None = None  # `live`, on the device, once a search has needed it

    @classmethod
    def none(cls, rows: int) -> Self:
        """Pages of zeros cost nothing until they are written."""
        kind = numpy.min_scalar_type(rows)
        return cls(numpy.zeros(rows, kind), numpy.zeros(rows, kind), 0)

    def plus(self, positions: Integers) -> "Removals":
        """Only the index's latest state may be extended."""
        count = self.count + len(positions)
        self.log[self.count : count] = positions
        self.slots[positions] = numpy.arange(self.count, count)
        return Removals(self.log, self.slots, count)

    def has(self, positions: Integers) -> NDArray[numpy.bool]:
        slots = self.slots[positions]
        found: NDArray[numpy.bool] = (slots < self.count) & (self.log[slots] == positions)
        return found

    def live(self) -> NDArray[numpy.bool]:
        flags = numpy.ones(len(self.slots), bool)
        flags[self.log[: self.count]] = False
        return flags
