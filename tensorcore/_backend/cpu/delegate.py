"""Cold functions, which NumPy computes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from tensorcore._core.array import Array
from tensorcore._core.buffers import numpy_view, view_of_numpy
from tensorcore._core.interrupts import run_interruptibly
from tensorcore._dtypes.float_mode import in_default_float_mode


def call(function: Callable[..., Any], arrays: Sequence[Array], work: int, uses_blas: bool) -> Any:
    """`function(numpy, *views)`, for arrays in NumPy's own formats. Results are on `cpu`."""
    views = [numpy_view(array, numpy.dtype(array.dtype.name)) for array in arrays]

    def wrapped(part: object) -> Array:
        return view_of_numpy(type(arrays[0]), numpy.asarray(part))

    result = run_interruptibly(lambda: _on_numpy(function, views), work, uses_blas)
    return tuple(map(wrapped, result)) if isinstance(result, tuple) else wrapped(result)


@in_default_float_mode
def _on_numpy(function: Callable[..., Any], views: list[Any]) -> Any:
    with numpy.errstate(all="ignore"):
        return function(numpy, *views)
