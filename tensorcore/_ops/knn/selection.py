"""Which rows a search may return."""

from typing import Any

import numpy
from numpy.typing import NDArray

from tensorcore._backend.plans.knn import Source
from tensorcore._core.buffers import view_of_numpy
from tensorcore._core.device import Device, device as as_device
from tensorcore._ops.cast.convert import converted
from tensorcore._ops.cast.transfers import moved, on_host
from tensorcore._ops.exchange.exporting import to_native
from tensorcore._ops.exchange.importing import device_among, get_tensor_class, operand
from tensorcore._ops.knn.operands import BOOL, UINT1
from tensorcore._ops.knn.positions import true_positions

# Picking out a row costs about as much as scanning this many, for few queries and for many.
GATHER_PRICES = 8, 2
MANY_QUERIES = 32
_CPU = as_device("cpu")


def on_device(values: NDArray[Any], device: Device) -> Any:
    return moved(view_of_numpy(get_tensor_class(), values), device)


def checked_mask(mask: object, rows: int, device: Device) -> NDArray[numpy.bool]:
    """A copy on the host, so that a count of it stays right."""
    place = device_among((mask,))
    flags = operand(mask, place or _CPU)
    if place is not None and place is not device:
        raise ValueError(f"the rows are on {device}, and the mask on {flags.device}")
    # An empty list has no format of its own.
    if flags.size and flags.dtype is not BOOL and flags.dtype is not UINT1:
        raise TypeError(f"mask must be bool, not {flags.dtype}")
    if flags.shape != (rows,):
        raise ValueError(f"mask must have the shape ({rows},), one per row, not {flags.shape}")
    return to_native(converted(on_host(flags), BOOL))


def restricted(source: Source, allowed: NDArray[Any], queries: int) -> Source:
    """Only the rows of a mask, or of ascending positions. Few are gathered, and many are masked."""
    rows, is_mask = source.segment.rows, allowed.dtype == bool
    count, total = int(numpy.count_nonzero(allowed)) if is_mask else len(allowed), rows.shape[0]
    whole = source.segment, count, source.first_id, source.ids
    if count in (0, total):
        return Source(*whole)
    if count * GATHER_PRICES[queries >= MANY_QUERIES] <= total:
        positions = true_positions(allowed, count) if is_mask else allowed
        return Source(*whole, positions=on_device(positions, rows.device))
    if not is_mask:
        positions, allowed = allowed, numpy.zeros(total, bool)
        allowed[positions] = True
    return Source(*whole, mask=on_device(allowed, rows.device))
