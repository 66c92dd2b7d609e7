"""Checks and slices a quantized tensor's planes, by the rules that its scheme lists."""

from collections.abc import Mapping
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.device import device
from tensorcore._core.encoded import Encoded
from tensorcore._core.views import normalise_axis, subview
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import is_float, is_integer
from tensorcore._ops.cast.convert import reshape
from tensorcore._ops.cast.transfers import moved
from tensorcore._ops.devices import check_same_device
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.exchange.importing import as_array, device_among, operand
from tensorcore._quant.planes import Extent, Plane, row_axis
from tensorcore._quant.schemes import Scheme

ALL = slice(None)
_KINDS = {"integer": (is_integer, "integers"), "float": (is_float, "real floats")}


def checked_planes(
    scheme: Scheme, axis: int, given: Mapping[str, object]
) -> tuple[int, dict[str, Any]]:
    """The axis counted from 0, and the planes as arrays. `given` has None for an absent role."""
    first, *others = scheme.planes
    codes = operand(given[first.role], device_among(tuple(given.values())))
    _check_format(first, codes)
    if codes.ndim == 0:
        raise ValueError("blocks run along an axis, and a 0-d tensor has none")
    axis, planes = normalise_axis(axis, codes.ndim), {first.role: codes}
    for plane in others:
        value = plane.fixed if given[plane.role] is None else given[plane.role]
        if value is None:
            verb = "are" if plane.role.endswith("s") else "is"
            raise ValueError(f"{plane.role} {verb} missing, but part of the scheme {scheme}")
        if not plane.block and isinstance(value, int | float):
            value = _number(float(value), codes)
        part = operand(value, codes.device)
        check_same_device(codes, part)
        _check_format(plane, part)
        planes[plane.role] = part = _shaped(plane, part, codes.shape, axis)
        if None not in (plane.fixed, given[plane.role]) and to_scalar(part) != plane.fixed:
            raise ValueError(f"the scheme fixes {plane.role} at {plane.fixed}, not {float(part)}")
    if scheme.permuted:
        _check_permutation(planes["permutation"])
    for role, value in given.items():
        if value is not None and role not in planes:
            verb = "were" if role.endswith("s") else "was"
            raise ValueError(f"{role} {verb} given, but no part of the scheme {scheme}")
    return axis, planes


def _check_permutation(permutation: Array) -> None:
    """Kernels index memory with it, so this waits for a GPU."""
    indices = numpy.asarray(moved(permutation, device("cpu")))
    if not numpy.array_equal(numpy.sort(indices), numpy.arange(indices.size)):
        raise ValueError(f"permutation must hold each of 0 to {indices.size - 1} once")


@in_default_float_mode
def _number(value: float, like: Array) -> Any:
    """A 0-d tensor: float32 if that holds the value, else float64."""
    with numpy.errstate(all="ignore"):
        narrow = numpy.float32(value)
    exact = narrow if float(narrow) == value else numpy.float64(value)
    return as_array(type(like), exact, None, like.device)


def _check_format(plane: Plane, part: Array) -> None:
    role, format = plane.role, part.dtype
    if format is plane.dtype:
        return
    if not plane.kinds:
        raise TypeError(
            f"the scheme's {role} are {plane.dtype}, not {format}; "
            f"if these are their raw bits, pass tc.asarray({role}).view({plane.dtype.name!r})"
        )
    if format.lanes != 1 or not any(_KINDS[kind][0](format) for kind in plane.kinds):
        wanted = " or ".join(_KINDS[kind][1] for kind in plane.kinds)
        raise TypeError(f"{role} must be {wanted if plane.block else 'a real float'}, not {format}")


def _shaped(plane: Plane, part: Array, shape: tuple[int, ...], axis: int) -> Any:
    wanted = plane.shape(shape, axis)
    if part.shape == wanted:
        return part
    # Checkpoints leave out the axes that "row" and "tensor" blocks reduce to length 1.
    if set(plane.block) <= {"tensor"} and part.size == 1:
        return reshape(part, wanted)
    if not plane.block:
        raise ValueError(f"{plane.role} must be one value, but has the shape {part.shape}")
    if plane.span:
        raise ValueError(
            f"codes of shape {shape} need {plane.role} of shape {wanted}, not {part.shape}"
        )
    before, after = wanted[:axis], wanted[axis + 1 :]
    if plane.block[-1] == "row" and part.shape in (before + after, (*before, 1, *after)):
        # They may also hold an entry for each empty row, which needs none.
        return subview(reshape(part, (*before, 1, *after)), (*(ALL,) * axis, slice(wanted[axis])))
    block = plane.block[1:] if len(plane.block) > 2 else plane.block[-1]
    raise ValueError(
        f"codes of shape {shape} with block={block!r} along axis {axis} "
        f"need {plane.role} of shape {wanted}, not {part.shape}"
    )


def row_views(q: Encoded, key: Any) -> tuple[dict[str, Array], int] | None:
    """The planes at a key, and their blocked axis, if it is the usual key; otherwise None.

    The usual key has only slices and integers, and ends before the blocked axis.
    """
    roles, axis = q._scheme._row_roles, q._axis
    entries = key if type(key) is tuple else (key,)
    if not roles or len(entries) > axis:
        return None
    for entry in entries:
        if type(entry) is int:
            axis -= 1
        elif type(entry) is not slice:
            return None
    planes: dict[str, Array] = dict(q._planes)
    for role in roles:
        planes[role] = subview(planes[role], key)
    return planes, axis


def split_key(key: Any, ndim: int, axis: int) -> tuple[list[Any], Any, list[Any]]:
    """A valid basic index as the entries before the one for `axis`, that one, and those after."""
    entries: list[Any] = list(key) if isinstance(key, tuple) else [key]
    spare = ndim - sum(entry is not None and entry is not ... for entry in entries)
    gap = next((at for at, entry in enumerate(entries) if entry is ...), len(entries))
    entries[gap : gap + 1] = [ALL] * spare
    at = [at for at, entry in enumerate(entries) if entry is not None][axis]
    return entries[:at], entries[at], entries[at + 1 :]


def sliced_planes(q: Encoded, codes: Array, key: tuple[Any, ...]) -> dict[str, Array] | None:
    """Views of all planes, where `codes` is the first's; None if the key splits a block.

    The key has an entry for each axis.
    """
    first, *others = q._scheme._planes
    planes: dict[str, Array] = {**q._planes, first.role: codes}
    shape, blocked = q._planes[first.role].shape, q._axis
    if not q._scheme.is_simple and _splits_groups(q, key):
        return None
    for plane in others:
        if plane.follows_axes:
            own, axis, extents = list(key), 0, plane.extents(len(shape), blocked)
            for at, entry in enumerate(key):
                if entry is not None:
                    if extents[axis] != 1 or axis == blocked:
                        own[at] = _blocks_of(entry, extents[axis], shape[axis])
                        if own[at] is None:
                            return None
                    axis += 1
            planes[plane.role] = subview(planes[plane.role], tuple(own))
    return planes


def _splits_groups(q: Encoded, key: tuple[Any, ...]) -> bool:
    """Whether the key changes which axis is a tile's rows, or cuts a plane that has one axis."""
    scheme, shape = q._scheme, q.shape
    places = [at for at, entry in enumerate(key) if entry is not None]
    if scheme.block_rows > 1:
        if len(shape) == 1:
            return False
        return any(entry is None for entry in key[places[row_axis(len(shape), q._axis)] :])
    whole = range(len(shape)) if scheme.flat_scales else [q._axis] * scheme.permuted
    return not all(_is_whole(key[places[axis]], shape[axis]) for axis in whole)


def _is_whole(entry: Any, length: int) -> bool:
    return isinstance(entry, slice) and range(length)[entry] == range(length)


def cuts_blocks(q: Encoded, key: tuple[Any, ...]) -> bool:
    """Whether the view at a key that `sliced_planes` takes shares a block with other values."""
    scheme, shape = q._scheme, q.shape
    entries = [entry for entry in key if entry is not None]
    if scheme.block == "tensor":
        return any(
            len(range(n)[entry]) < n if isinstance(entry, slice) else n > 1
            for entry, n in zip(entries, shape, strict=True)
        )
    extents = {q._axis: scheme.super_block or scheme.block_columns}
    if scheme.block_rows > 1 and len(shape) > 1:
        extents[row_axis(len(shape), q._axis)] = scheme.block_rows
    for axis, extent in extents.items():
        wanted, length = range(shape[axis])[entries[axis]], shape[axis]
        if isinstance(extent, str):
            if 0 < len(wanted) < length:
                return True
        elif wanted and wanted.stop < length and wanted.stop % extent:
            return True
    return False


def _blocks_of(entry: Any, extent: Extent, length: int) -> slice | int | None:
    """The index of the blocks that hold the values at `entry`; None if it starts inside one."""
    if not isinstance(entry, slice):
        return 0 if isinstance(extent, str) else None
    start, stop, step = entry.indices(length)
    if isinstance(extent, str):
        return slice(len(range(start, stop, step))) if extent == "row" else ALL
    if step != 1 or start % extent:
        return None
    return slice(start // extent, -(-stop // extent) if stop > start else 0)
