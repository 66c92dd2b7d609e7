"""One pass of a fused function: a program of steps over operands that broadcast to one shape.

A step gives a value for each element of the shape, or one for each row, which runs along the last
axis. Its value has a real scalar format, and no step converts implicitly.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from tensorcore._backend.plans.elementwise import Operation
from tensorcore._dtypes.descriptor import DType

# A longer row is reduced in segments, which different threads can take.
LONGEST_ROW = (1 << 16) - 1
SEGMENT = 4096


class Kind(IntEnum):
    LOAD = 0  # of an operand that is an array
    NUMBER = 1  # an operand that is a Python number, and is in range
    MAP = 2
    CONVERT = 3  # if stochastic, its operand is the random bits' (key, first, domain)
    REDUCE = 4  # to float64 or int64, from those or from float32
    REPEAT = 5  # a row's value, for each of its elements
    STORE = 6  # these come last


class Method(IntEnum):
    SUM = 0  # may add a few float32 values in float32
    WIDE_SUM = 1
    SQUARES = 2  # of the deviations from a second input, if any: a float64 for each row
    PRODUCT = 3
    MIN = 4
    MAX = 5
    INTEGER_SUM = 6
    INTEGER_PRODUCT = 7
    INTEGER_MIN = 8
    INTEGER_MAX = 9
    # These are for norms. They may work in float32 for a few values at a time, but never overflow
    # or underflow there, and the sum of equal values is exact.
    QUICK_SUM = 10
    QUICK_SQUARES = 11
    SIGNIFICAND = 12  # of the product of float64 values: 1 to 2 in magnitude, or else 0, inf or NaN


class Step(NamedTuple):
    kind: Kind
    dtype: DType  # of its value
    per_row: bool
    inputs: tuple[int, ...] = ()  # earlier steps
    operand: int = -1
    operation: Operation | None = None
    format: DType | None = None  # that the unfused operation would give
    method: Method | None = None
    rounding: int = 0
    overflow: int = 0  # never "raise"
    invariant: bool = False  # whether it is the same in every row


class Program(NamedTuple):
    """An output overlaps an input only element for element, and no other output."""

    steps: tuple[Step, ...]
    by_rows: bool  # whether it reduces
    segmented: bool  # if so, each segment counts as a row, and the last may be short


# Takes the shape, the operands, and the row-major index from which random bits are counted. An
# operand with a value for each row broadcasts to the shape with a last axis of 1, or of segments.
Runner = Callable[[tuple[int, ...], list[Any], int], None]
