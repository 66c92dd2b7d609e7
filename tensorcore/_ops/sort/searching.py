"""Searches for one tensor's values among another's.

A narrow format has few distinct values, so each is searched for once, to fill a look-up table.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import numpy

from tensorcore._backend.base import backend_of
from tensorcore._core.array import Array
from tensorcore._core.views import split_lanes
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import is_bool, is_complex, is_integer
from tensorcore._dtypes.promotion import compute_dtype, promote
from tensorcore._dtypes.registry import dtype
from tensorcore._ops.cast.convert import converted, reshape
from tensorcore._ops.delegate import delegate, is_native, with_lanes
from tensorcore._ops.devices import check_same_device
from tensorcore._ops.exchange.importing import as_array, device_among, operand
from tensorcore._ops.indexing.advanced import beside, take
from tensorcore._ops.sort import codes
from tensorcore._ops.sort.sets import comparable, runs
from tensorcore._ops.sort.sorting import require_real, sort

if TYPE_CHECKING:
    from tensorcore import Tensor


_SORTED_FROM = 1 << 12


def _is_literal(source: object) -> bool:
    return type(source) in (bool, int, float, complex, list, tuple, range)


@in_default_float_mode
def _literal(source: object, like: Tensor) -> Tensor:
    """Python numbers in the format in which they are compared with `like`, whatever the policy."""
    cls, format = type(like), like.dtype.scalar
    values = numpy.asarray(source)
    if values.dtype.kind not in "bc":
        # NumPy gives floats or objects for integers that no one 64-bit type holds.
        whole = all(isinstance(value, Integral) for value in numpy.asarray(source, object).flat)
        if whole and is_integer(format):
            return as_array(
                cls, source, format if format.bits == 64 else dtype("int64"), like.device
            )
    if values.dtype.kind == "O":
        array = as_array(cls, source, dtype("float64"), like.device)
    else:
        array = beside(like, values)
    if is_integer(format) or is_bool(format):
        return array
    compute = compute_dtype(format)
    if is_complex(array.dtype):
        compute = promote(compute, dtype("complex64"))
    return converted(array, compute)


def _operands(needles: Any, haystack: Any, name: str) -> tuple[Tensor, Tensor]:
    device = device_among((needles, haystack))
    if not _is_literal(haystack) or _is_literal(needles):
        haystack = operand(haystack, device)
    needles = _literal(needles, haystack) if _is_literal(needles) else operand(needles, device)
    haystack = _literal(haystack, needles) if _is_literal(haystack) else haystack
    check_same_device(needles, haystack)
    if haystack.dtype.lanes != 1:
        raise TypeError(f"{name} searches among values of one lane, not {haystack.dtype}")
    # This refuses the pairs that cannot be compared.
    promote(needles.dtype, haystack.dtype)
    return needles, haystack


def _is_narrow(array: Array) -> bool:
    return not is_native(array.dtype) and not is_complex(array.dtype)


def _for_each_value(
    function: Callable[..., Any], needles: Tensor, *others: Array, setup: int = 0
) -> Tensor:
    """Delegates a function that maps each needle alone. `setup` is its work on the others."""
    scalars, count = split_lanes(needles), 1 << needles.dtype.bits
    if _is_narrow(scalars) and scalars.size > count:
        every_code = numpy.arange(count, dtype=numpy.min_scalar_type(count - 1))
        every_value = codes.from_codes(beside(needles, every_code), scalars.dtype)
        table = delegate(function, every_value, *others, work=setup)
        found = delegate(lambda _, table, at: table[at], table, codes.to_codes(scalars))
    else:
        found = delegate(function, scalars, *others, work=4 * scalars.size + setup)
    return cast("Tensor", with_lanes(found, needles.dtype.lanes))


def _search(needles: Tensor, ordered: Array, answer: str) -> Tensor:
    found: Tensor = backend_of(ordered.device).search_sorted(split_lanes(needles), ordered, answer)
    return with_lanes(found, needles.dtype.lanes)


def searchsorted(x1: object, x2: object, /, *, side: str = "left", sorter: object = None) -> Tensor:
    """The int64 indices at which the values of `x2` would keep the vector `x1` ascending.

    `side` chooses between equal values. `sorter` holds the indices that sort `x1`, if it is not.
    """
    needles, x1 = _operands(x2, x1, "searchsorted")
    require_real(x1, "searchsorted")
    require_real(needles, "searchsorted")
    if side not in ("left", "right"):
        raise ValueError(f"side is 'left' or 'right', not {side!r}")
    if x1.ndim != 1:
        raise ValueError(f"searchsorted searches a vector, not the shape {x1.shape}")
    ordered = x1 if sorter is None else take(x1, sorter)
    if ordered.shape != x1.shape:
        raise ValueError(f"a sorter of shape {ordered.shape} does not match the shape {x1.shape}")
    if backend_of(ordered.device).has_search_kernel:
        return _search(needles, ordered, side)

    def search(library: Any, needles: Any, values: Any, bounds: Any = None) -> Any:
        found = library.searchsorted(values, needles, side=side)
        return found if bounds is None else bounds[found]

    haystack = runs(ordered, merge_nans=True) if _is_narrow(ordered) else (ordered,)
    return _for_each_value(search, needles, *haystack)


def _membership(invert: bool, library: Any, needles: Any, haystack: Any) -> Any:
    if library is not numpy or haystack.size < _SORTED_FROM or _suits_table(needles, haystack):
        return library.isin(needles, haystack, invert=invert)
    # NumPy's own would build a hash set, which is slower, and keeps Ctrl-C waiting.
    ordered, order = numpy.sort(haystack, axis=None), needles.argsort(axis=None)
    wanted, found = needles.reshape(-1)[order], numpy.empty(needles.size, bool)
    found[order] = ordered.take(ordered.searchsorted(wanted), mode="clip") == wanted
    return (~found if invert else found).reshape(needles.shape)


def _suits_table(needles: Any, haystack: Any) -> bool:
    """Whether NumPy would look the needles up in a table with an entry for each integer."""
    if needles.dtype.kind not in "biu" or haystack.dtype.kind not in "biu":
        return False
    return bool(int(haystack.max()) - int(haystack.min()) <= 6 * (needles.size + haystack.size))


def isin(x1: object, x2: object, /, *, invert: bool = False) -> Tensor:
    """Whether each value of `x1` equals one of `x2`, or with `invert` none. NaN equals nothing."""
    needles, haystack = _operands(x1, x2, "isin")
    if is_complex(needles.dtype) or is_complex(haystack.dtype):
        needles, haystack = comparable(needles), comparable(haystack)
    elif backend_of(needles.device).has_search_kernel:
        ordered = sort(reshape(haystack, -1))
        return _search(needles, ordered, "absent" if invert else "present")
    if _is_narrow(haystack):
        haystack = runs(sort(reshape(haystack, -1)), merge_nans=True)[0]
    return _for_each_value(partial(_membership, invert), needles, haystack, setup=haystack.size)
