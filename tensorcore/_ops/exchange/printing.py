"""Arrays as text."""

from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.views import split_lanes, subview
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._ops.exchange.exporting import to_native

# NumPy prints both ends of every axis. No more is printed here than that gives for five axes.
_MOST_AXES = 5


def _edges(array: Array, kept: int, axis: int = 0) -> numpy.ndarray[Any, Any]:
    """The corners that NumPy prints of a large array, and one more item to stand for the rest."""
    for long_axis in range(axis, array.ndim):
        if array.shape[long_axis] > 2 * kept:
            before = (slice(None),) * long_axis
            ends = (slice(None, kept + 1), slice(array.shape[long_axis] - kept, None))
            parts = [_edges(subview(array, (*before, end)), kept, long_axis + 1) for end in ends]
            return numpy.concatenate(parts, axis=long_axis)
    return to_native(array)


def _axes_cut(shape: tuple[int, ...], kept: int, threshold: int) -> int:
    """How many leading axes show only their first item."""
    most, shown = max(threshold, (2 * kept) ** _MOST_AXES), 1
    for axis in reversed(range(len(shape))):
        shown *= min(shape[axis], 2 * kept)
        if shown > most:
            return axis + 1
    return 0


@in_default_float_mode
def to_text(array: Array) -> str:
    options = numpy.get_printoptions()
    scalars, kept = split_lanes(array), options["edgeitems"]
    abridged = scalars.size > options["threshold"]
    cut = _axes_cut(scalars.shape, kept, options["threshold"]) if abridged else 0
    values = _edges(subview(scalars, (0,) * cut), kept) if abridged else to_native(scalars)
    prefix = f"{type(array).__name__}({'[' * cut}"
    threshold = 0 if abridged else None
    body = numpy.array2string(values, separator=", ", prefix=prefix, threshold=threshold)
    body += "".join(", ...]" if length > 1 else "]" for length in reversed(scalars.shape[:cut]))
    shape = f", shape={array.shape}" if abridged or (array.size == 0 and array.ndim > 1) else ""
    place = "" if str(array.device) == "cpu" else f", device='{array.device}'"
    return f"{prefix}{body}{shape}, dtype={array.dtype}{place})"
