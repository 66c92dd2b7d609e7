"""What NumPy's functions, other than its ufuncs, do with a tensor, plain or quantized."""

from collections.abc import Callable, Collection
from functools import cache
from inspect import signature, unwrap
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.encoded import Encoded
from tensorcore._dtypes.limits import is_integer
from tensorcore._dtypes.registry import numpy_twin
from tensorcore._ops.elementwise.composites import nan_to_num
from tensorcore._ops.exchange.exporting import native_dtype, to_numpy
from tensorcore._ops.exchange.importing import as_array
from tensorcore._ops.exchange.stand_ins import (
    call_numpy,
    computable,
    computable_without_download,
    replaced,
)


def _named(names: str) -> set[Callable[..., Any]]:
    return {getattr(numpy, name) for name in names.split()}


# NumPy's own code for these calls a tensor's method, or reads its attribute.
_BY_METHOD = _named("sum prod mean var std min max amin amax argmin argmax any all real imag flip")
_OF_SHAPE = _named("shape ndim size")
_OF_TYPE = _named("result_type can_cast")
# These compute nothing, and what they give shares the memory or is about it.
_OF_MEMORY = _named(
    "array asarray asanyarray ascontiguousarray asfortranarray require shares_memory "
    "may_share_memory reshape ravel squeeze expand_dims transpose matrix_transpose swapaxes "
    "moveaxis rollaxis fliplr flipud rot90 diagonal atleast_1d atleast_2d atleast_3d broadcast_to "
    "broadcast_arrays split array_split hsplit vsplit dsplit unstack"
) | {
    numpy.linalg.diagonal,
    numpy.linalg.matrix_transpose,
    numpy.lib.stride_tricks.sliding_window_view,
}
# The parameters of those that store values in their first argument, up to the values.
_IN_PLACE: dict[Callable[..., Any], tuple[str, ...]] = {
    numpy.copyto: ("dst", "src"),
    numpy.fill_diagonal: ("a", "val"),
    numpy.place: ("arr", "mask", "vals"),
    numpy.put: ("a", "ind", "v"),
    numpy.put_along_axis: ("arr", "indices", "values"),
    numpy.putmask: ("a", "mask", "values"),
}


@cache
def _positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    if function in _IN_PLACE:
        return _IN_PLACE[function]
    try:
        parameters = signature(function).parameters.values()
    except ValueError:  # before NumPy 2.4, a function in C has no signature
        return ("", "", "out") if function in (numpy.dot, numpy.concatenate) else ()
    return tuple(one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD)


def _type_of(tensor: Any) -> Any:
    """An empty array of the type that `numpy.asarray` would give."""
    if isinstance(tensor, Encoded):
        return numpy.empty(0, numpy.float32)
    format = tensor.dtype.scalar
    return numpy.empty(0, numpy_twin(format) or native_dtype(format).name)


def _shared_if_possible(tensor: Array) -> Any:
    return computable(tensor) if tensor.dtype.bits % 8 else to_numpy(tensor)


def apply(
    function: Callable[..., Any],
    types: Collection[type],
    arguments: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    """`__array_function__`: NumPy's function, on values that it can compute on."""
    given = dict(zip(_positional_names(function), arguments, strict=False)) | options
    first = arguments[0] if arguments else given.get("a")
    if function in _OF_SHAPE or (function in _BY_METHOD and isinstance(first, Array)):
        return unwrap(function)(*arguments, **options)
    if function in _OF_TYPE:
        keywords = {key: replaced(value, _type_of) for key, value in options.items()}
        return unwrap(function)(*replaced(arguments, _type_of), **keywords)
    if function is numpy.nan_to_num and not given.pop("copy", True):
        x = given.pop("x")
        if isinstance(x, Encoded):
            raise TypeError("numpy.nan_to_num cannot write into a quantized tensor")
        if isinstance(x, Array):
            return nan_to_num(x, **given, out=x)
    updated = None
    if function in _IN_PLACE:
        updated, values = (given.get(_IN_PLACE[function][at]) for at in (0, -1))
        is_literal = isinstance(values, int | list | tuple | range)
        if is_literal and isinstance(updated, Array) and is_integer(updated.dtype):
            # A Python integer that does not fit raises, as it does in an assignment.
            as_array(type(updated), values, updated.dtype.scalar, updated.device)
    export = _shared_if_possible if function in _OF_MEMORY else computable
    if function in _BY_METHOD:
        export = computable_without_download
    # The call is dispatched again only for the sake of a third library's array.
    only_ours = all(issubclass(one, Array | Encoded) or one is numpy.ndarray for one in types)
    called = unwrap(function) if only_ours else function
    return call_numpy(
        called, function.__name__, arguments, options, [given.get("out")], updated, export
    )
