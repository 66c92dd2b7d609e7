"""From the importance of each column to the weights of its squared errors."""

import numpy
from numpy.typing import NDArray

from tensorcore._core.array import Array
from tensorcore._dtypes.limits import is_complex
from tensorcore._ops.cast.convert import cast_into
from tensorcore._ops.cast.transfers import on_host
from tensorcore._ops.devices import allocate_shaped
from tensorcore._quant.ranges import FLOAT64

# A column that a sample left dead may not always be, so it keeps this share of the median's weight.
DEAD_COLUMN = 2.0**-10
# Under a largest weight of 1, this keeps the weighted squares within float32.
LEAST_WEIGHT = 2.0**-40


def column_weights(importance: Array, length: int) -> NDArray[numpy.float64]:
    """Positive weights of at most 1. This waits for a GPU that holds `importance`."""
    if is_complex(importance.dtype):
        raise TypeError(f"importance takes real values, not {importance.dtype}")
    if importance.shape != (length,):
        raise ValueError(
            f"importance needs one value for each index along the blocked axis, "
            f"so the shape ({length},), not {importance.shape}"
        )
    given = on_host(importance)
    wide = allocate_shaped(type(given), FLOAT64, given.shape, given.device, False)
    cast_into(wide, given, "nearest_even", "native")
    weights: NDArray[numpy.float64] = numpy.asarray(wide)
    for column in numpy.flatnonzero(~numpy.isfinite(weights) | (weights < 0))[:1]:
        raise ValueError(
            f"importance must be finite and not negative, but importance[{column}] is "
            f"{'NaN' if numpy.isnan(weights[column]) else weights[column]}"
        )
    if not weights.any():
        return numpy.ones(length)
    with numpy.errstate(under="ignore"):
        weights /= weights.max()
        least = max(numpy.median(weights[weights > 0]) * DEAD_COLUMN, LEAST_WEIGHT)
    weights[weights < least] = least
    return weights
