"""Groups of input columns that share a scale, as GPTQ, AWQ and compressed-tensors have them."""

from typing import Any

import numpy
from numpy.typing import NDArray

from tensorcore._core.array import Array
from tensorcore._io.file_errors import quoted
from tensorcore._io.weights.configs import Settings, length
from tensorcore._io.weights.layers import Entry
from tensorcore._io.weights.packing import host_array
from tensorcore._ops.exchange.exporting import to_native


def group_size(settings: Settings, key: str = "group_size") -> int | None:
    """None stands for a whole row, which configs write as -1."""
    return None if settings.get(key) == -1 else length(settings, key)


def describe(bits: int, group: int | None) -> str:
    return f"{bits} bits in {'whole rows' if group is None else f'groups of {group}'}"


def is_reordered(indices: Entry, group: int) -> bool:
    """Checks each column's group, and tells whether the columns are out of their groups' order."""
    groups: NDArray[Any] = to_native(indices.read())
    in_order = numpy.arange(len(groups)) // group
    if numpy.array_equal(groups, in_order):
        return False
    if not numpy.array_equal(numpy.sort(groups), in_order):
        raise ValueError(f"{quoted(indices.name)} does not put {group} columns in each group")
    return True


def order_by_group(indices: Entry) -> NDArray[numpy.int64]:
    """The columns, with each group's together."""
    return numpy.argsort(to_native(indices.read()), kind="stable")


def permutation(order: NDArray[numpy.int64]) -> Array:
    return host_array(order.astype(numpy.int32))
