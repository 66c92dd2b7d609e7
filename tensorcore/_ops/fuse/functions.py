"""The decorator."""

from collections.abc import Callable

from tensorcore._ops.fuse.calls import Fused


def fuse(function: Callable[..., object], /) -> Fused:
    """The function, computed in one pass over memory with no rounding between its steps.

    It may use elementwise functions, `astype`, and reductions over the last axis, and returns a
    tensor, or a tuple, list or dict of them. The fused function also takes `out=`: a tensor, or a
    tensor or None for each result. These may overlap the inputs.
    """
    if not callable(function):
        raise TypeError(f"fuse takes a function, not {type(function).__name__}")
    return Fused(function)
