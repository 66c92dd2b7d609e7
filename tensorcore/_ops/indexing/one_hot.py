"""Class numbers as rows of zeros with a single one."""

from __future__ import annotations

from operator import index
from typing import TYPE_CHECKING

from tensorcore._core.policy.resolve import default_device
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.cast.convert import reshape
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.importing import device_among, get_tensor_class
from tensorcore._ops.indexing.advanced import integer_array, positions
from tensorcore._ops.indexing.gather_scatter import scatter
from tensorcore._ops.random.sampling import require_integers_below
from tensorcore._ops.reduce import functions as reductions

if TYPE_CHECKING:
    from tensorcore import Tensor


def class_numbers(source: object, name: str, *others: object) -> tuple[Tensor, int]:
    """Integers that are not negative, on the device of these arguments; and their greatest + 1."""
    device = default_device(device_among((source, *others)))
    like = allocate_shaped(get_tensor_class(), as_dtype("int64"), 0, device)
    numbers: Tensor = integer_array(like, source, f"the values of {name}")  # type: ignore[assignment]
    if numbers.size == 0:
        return numbers, 0
    if (least := int(reductions.min(numbers))) < 0:
        raise ValueError(f"{name} takes no negative value, but got {least}")
    return numbers, int(reductions.max(numbers)) + 1


def one_hot(indices: object, /, num_classes: int = -1, *, dtype: object = "int64") -> Tensor:
    """For each index, a row of `num_classes` zeros with a one there. -1 takes as few as will do."""
    classes, needed = class_numbers(indices, "one_hot")
    format, width = as_dtype(dtype), needed if num_classes == -1 else index(num_classes)
    require_integers_below(2, format)
    if width < needed:
        raise ValueError(f"one_hot needs num_classes of {needed} or more here, not {width}")
    out = allocate_shaped(type(classes), format, (classes.size, width), classes.device, True)
    scatter(out, 0, (positions(out, 0, classes.size), reshape(classes, -1)), (None, None), 1)
    return reshape(out, (*classes.shape, width))
