"""Products with a permuted operand. It is read as it is stored, and the other arrays follow it.

Each function takes away one permutation. `multiply` comes back here if another remains.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import subview
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.indexing.gather_scatter import gather, scatter
from tensorcore._ops.quantize.manipulation import take
from tensorcore._ops.quantize.planes import ALL
from tensorcore._ops.quantize.regrouping import varied
from tensorcore._ops.quantize.slicing import taken

# The most values that are reordered at once, where the shapes allow.
CHUNK_VALUES = 1 << 21

# Fills its first argument with the product of the other two.
Multiply = Callable[[Array, Any, Any], None]


class Operand(NamedTuple):
    values: Any  # plain or quantized
    axes: Sequence[int]  # its own axis, or -1, for each of the result's
    k_axis: int

    @property
    def permutation(self) -> Array | None:
        return None if isinstance(self.values, Array) else self.values._planes.get("permutation")

    def varies_along(self, axis: int) -> bool:
        return self.axes[axis] >= 0 and self.values.shape[self.axes[axis]] > 1

    def part(self, axis: int, span: slice) -> "Operand":
        """What the result needs for this span of one of its axes."""
        if not self.varies_along(axis):
            return self
        values, own = self.values, self.axes[axis]
        if isinstance(values, Encoded) and own == values.axis:
            return self._replace(values=taken(values, range(values.shape[own])[span], own))
        return self._replace(values=values[(*(ALL,) * own, span)])


def fill(out: Array, lhs: Operand, rhs: Operand, multiply: Multiply) -> None:
    """If both are permuted, the larger stays in place."""
    if rhs.permutation is not None and (
        lhs.permutation is None or rhs.values.size > lhs.values.size
    ):
        _fill(out, rhs, lhs, lambda part, b, a: multiply(part, a, b))
    else:
        _fill(out, lhs, rhs, multiply)


def _fill(out: Array, permuted: Operand, other: Operand, multiply: Multiply) -> None:
    q, order = permuted.values, permuted.permutation
    assert order is not None
    stored = permuted._replace(values=_as_stored(q))
    if order.size <= 1:
        multiply(out, stored.values, other.values)
    elif q.axis != permuted.k_axis:
        _scatter_sums(out, stored, other, order, permuted.axes.index(q.axis), multiply)
    elif other.permutation is order and other.values.axis == other.k_axis:
        multiply(out, stored.values, _as_stored(other.values))
    else:
        axes = [axis for axis in range(out.ndim) if other.varies_along(axis)]
        for part, a, b in _chunks(out, stored, other, axes, other.values.size):
            multiply(part, a.values, _reordered(b.values, order, b.k_axis))


def _scatter_sums(
    out: Array, stored: Operand, other: Operand, order: Array, axis: int, multiply: Multiply
) -> None:
    """For a permutation along an axis of the result."""
    follows = other.varies_along(axis)
    axes = [each for each in range(out.ndim) if each != axis]
    size = max(out.size, other.values.size * follows)
    for part, a, b in _chunks(out, stored, other, axes, size):
        sums = allocate_shaped(type(out), out.dtype, part.shape, out.device)
        multiply(sums, a.values, _reordered(b.values, order, b.axes[axis]) if follows else b.values)
        scatter(part, axis, (order,), _names(order, axis), sums)


def _chunks(
    out: Array, a: Operand, b: Operand, axes: Sequence[int], size: int
) -> Iterator[tuple[Array, Operand, Operand]]:
    """Cuts the longest of these axes of the result, so as to divide `size` values into chunks."""
    if size <= CHUNK_VALUES or not axes:
        yield out, a, b
        return
    axis = max(axes, key=out.shape.__getitem__)
    step = max(out.shape[axis] * CHUNK_VALUES // size, 1)
    for start in range(0, out.shape[axis], step):
        span = slice(start, start + step)
        yield subview(out, (*(ALL,) * axis, span)), a.part(axis, span), b.part(axis, span)


def _as_stored(q: Encoded) -> Encoded:
    planes = {role: plane for role, plane in q._planes.items() if role != "permutation"}
    return q._view(planes, q.axis, varied(q.scheme, permuted=False))


def _reordered(values: Any, order: Array, axis: int) -> Any:
    if isinstance(values, Encoded):
        return take(values, order, axis)
    return gather(values, axis, (order,), _names(order, axis))


def _names(order: Array, axis: int) -> tuple[int | None]:
    """A program may have written to the plane, so it is checked again unless that would wait."""
    return (None if backend_of(order.device).host_reads_wait() else axis,)
