"""The same values under a looser scheme, for operations that cut through a scheme's groups.

Each result shares the codes of its argument, but has scales of its own.
"""

from functools import lru_cache
from math import prod
from typing import Any, TypeVar

from tensorcore._backend.plans.dequantize import is_exact_in_float32
from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import broadcast_view, permuted, subview
from tensorcore._dtypes.limits import holds
from tensorcore._ops.cast.convert import converted, reshape
from tensorcore._ops.delegate import delegate
from tensorcore._ops.elementwise.functions import multiply
from tensorcore._ops.exchange.importing import as_array
from tensorcore._ops.indexing.advanced import positions
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.quantize.layout import restored, working_order
from tensorcore._quant.planes import row_axis
from tensorcore._quant.ranges import FLOAT32, FLOAT64
from tensorcore._quant.schemes import Scheme

Q = TypeVar("Q", bound=Encoded)

# Checking a new scheme takes longer than most of these functions, and far longer with a codebook.
varied = lru_cache(256, typed=True)(Scheme.replace)


def with_float_scales(q: Q) -> Q:
    """Quantized scales and offsets as float32, which is how the scheme's rule computes them."""
    inner = q.scheme.scale
    if not isinstance(inner, Scheme):
        return q
    planes = q.planes()
    if q.scheme.flat_scales:
        order = working_order(planes["scales"], q.scheme, q.axis)
        stored = permuted(planes["scales"], order)
        flat = flat_scales(q, reshape(stored, -1), planes["super_scales"], inner.block)
        scales = restored(reshape(flat, stored.shape), order)
        return with_scales(q, planes["codes"], scales)
    for role in ("scales", "offsets")[: 1 + q.scheme.offset]:
        parts = {"codes": planes[role], "scales": planes.pop(f"super_{role}")}
        planes[role] = q._with_planes(parts, inner).dequantize()
    return _with_float_planes(q, planes)


def with_scales(q: Q, codes: Array, scales: Array) -> Q:
    """Codes of a tensor with flat scales, and their scales in float32."""
    return _with_float_planes(q, {"codes": codes, "scales": scales})


def _with_float_planes(q: Q, planes: dict[str, Any]) -> Q:
    scheme = varied(q.scheme, scale=FLOAT32, flat_scales=False)
    if not (scheme.is_affine or is_exact_in_float32(q.scheme)):
        # Offsets keep each value rounded to float32, and adding -0 changes none.
        scales, scheme = planes["scales"], varied(scheme, offset=True)
        zero = as_array(type(scales), -0.0, FLOAT32, scales.device)
        planes["offsets"] = broadcast_view(zero, scales.shape)
    return q._with_planes(planes, scheme)


def flat_scales(q: Encoded, codes: Array, supers: Array, block: object) -> Array:
    """Decodes some of `q`'s flat scales, with a super-scale per `block` of the last axis."""
    assert isinstance(q.scheme.scale, Scheme)
    scheme = varied(q.scheme.scale, block=block, scale=FLOAT32, offset=True)
    offsets = broadcast_view(q._planes["scale_offset"], supers.shape)
    parts = {"codes": codes, "scales": converted(supers, FLOAT32), "offsets": offsets}
    return q._with_planes(parts, scheme, -1).dequantize()


def flat_super_scales(q: Encoded, indices: Array, axis: int) -> Array:
    """The super-scale of each flat scale at `indices` along an axis that is not the blocked one."""
    assert isinstance(q.scheme.scale, Scheme)
    shape, supers = list(q._planes["scales"].shape), q._planes["super_scales"]
    per_row, shape[q.axis], per_super = shape[q.axis], 1, q.scheme.scale.block
    rows = gather(reshape(positions(supers, 0, prod(shape)), shape), axis, (indices,), (axis,))
    columns = subview(positions(supers, 0, per_row), (..., *[None] * (q.ndim - 1 - q.axis)))
    numbers = delegate(lambda _, row, column: (row * per_row + column) // per_super, rows, columns)
    return gather(supers, 0, (numbers,), (None,))


def without_tiles(q: Q) -> Q:
    """Each row of a tile becomes a block."""
    if q.scheme.block_rows == 1:
        return q
    scheme, planes = varied(q.scheme, block=q.scheme.block_columns), q.planes()
    if q.ndim > 1:
        axis = row_axis(q.ndim, q.axis)
        planes = _repeated(q, axis, 1, q.scheme.block_rows)
    return q._with_planes(planes, scheme)


def by_row(q: Q) -> Q:
    """A "tensor" block becomes "row"."""
    if q.scheme.block != "tensor":
        return q
    scheme, planes = varied(q.scheme, block="row"), q.planes()
    for plane in scheme.planes:
        if plane.follows_axes:
            planes[plane.role] = broadcast_view(planes[plane.role], plane.shape(q.shape, q.axis))
    return q._with_planes(planes, scheme)


def with_block(q: Q, block: int) -> Q:
    """Blocks of a length that divides the present one."""
    if q.scheme.block == block:
        return q
    q = by_row(without_tiles(with_float_scales(q)))
    present = q.scheme.block if isinstance(q.scheme.block, int) else q.shape[q.axis]
    return q._with_planes(_repeated(q, q.axis, block, present), varied(q.scheme, block=block))


def _repeated(q: Encoded, axis: int, extent: int, present: int) -> dict[str, Any]:
    """The planes, with an entry for each `extent` values along `axis` in place of `present`."""
    planes = q.planes()
    entries = positions(planes["codes"], 0, -(-q.shape[axis] // extent))
    entries = delegate(lambda _, at: at * extent // max(present, 1), entries)
    for plane in q.scheme.planes[1:]:
        if plane.follows_axes:
            planes[plane.role] = gather(planes[plane.role], axis, (entries,), (None,))
    return planes


def fold_tensor_scale(q: Q) -> Q:
    """The tensor scale multiplied into float64 block scales, if that is exact; otherwise `q`."""
    planes = q.planes()
    scales, factor = planes["scales"], planes.pop("tensor_scale", None)
    if factor is None or not (holds(FLOAT32, scales.dtype) and holds(FLOAT32, factor.dtype)):
        return q
    planes["scales"] = multiply(converted(scales, FLOAT64), converted(factor, FLOAT64))
    return q._with_planes(planes, varied(q.scheme, scale=FLOAT64, tensor_scale=False))


def in_stored_order(q: Q) -> tuple[Q, Array]:
    """A permuted tensor's columns as they are stored, and where each of its own lies among them."""
    planes = q.planes()
    places = delegate(lambda library, order: library.argsort(order), planes.pop("permutation"))
    return q._with_planes(planes, varied(q.scheme, permuted=False)), places
