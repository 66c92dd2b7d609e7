"""Keeps float64 squares in range, for reductions that are built from elementwise steps."""

from typing import Any

from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import holds, is_float
from tensorcore._ops.elementwise.apply import where
from tensorcore._ops.elementwise.functions import minimum
from tensorcore._ops.reduce.plans import FLOAT32, part_of


def needs_scaling(format: DType) -> bool:
    """Whether a float64 total of its values, or of their squares, could leave the range."""
    return is_float(part_of(format)) and not holds(FLOAT32, part_of(format))


def scale_for(largest: Any, enlarges: bool = True) -> Any:
    """A power of two, mostly 1, by which to multiply float64 values up to this magnitude.

    Then their squares and those of their differences are in range.
    """
    one = minimum(abs(largest) + 1, 1)  # in float64
    scale = where(largest > 2.0**400, 2.0**-600, one)
    return where(largest < 2.0**-400, 2.0**600, scale) if enlarges else scale
