"""Checks a sampler's arguments, and gives its kernel the result to fill."""

from collections.abc import Iterable, Sequence
from functools import cache
from numbers import Real
from operator import index
from typing import Any, TypeVar

import numpy

from tensorcore._core.array import Array
from tensorcore._core.counters import Counters
from tensorcore._core.device import Device, device as as_device
from tensorcore._core.views import broadcast_view, split_lanes, subview
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import finfo, iinfo, is_bool, is_complex, is_float, is_integer
from tensorcore._dtypes.registry import dtype as as_dtype
from tensorcore._ops.cast.convert import cast_into, converted
from tensorcore._ops.cast.transfers import moved, on_host
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.exchange.exporting import to_scalar
from tensorcore._ops.exchange.importing import as_array, device_among
from tensorcore._ops.random import generators

_A = TypeVar("_A", bound=Array)
Size = int | Sequence[int] | None

_FLOAT64, _INT64, _UINT64 = map(as_dtype, ("float64", "int64", "uint64"))
_CPU = as_device("cpu")
_PYTHON_VALUES = (int, float, list, tuple, range)
_NEEDS = {
    "uniform": "bounds a finite distance apart, with a value of {} in [low, high)",
    "normal": "a finite loc, and a finite scale that is not negative",
    "exponential": "a finite scale that is not negative",
    "truncated_normal": "low < high, with a value of {} in [low, high]",
    "bernoulli": "p from 0 to 1",
}


@cache
def _whole_numbers(dtype: DType) -> tuple[int, int]:
    """The range in which the format holds every integer."""
    if is_complex(dtype):
        raise TypeError(f"samples are real, and {dtype} is not")
    if is_bool(dtype):
        return 0, 1
    if is_integer(dtype):
        return iinfo(dtype).min, iinfo(dtype).max
    info = finfo(dtype)
    highest = min(int(info.max), 2 << info.mantissa_bits) if info.smallest_subnormal <= 1 else 0
    return -highest if info.signed else int(info.min > 0), highest


def device_of_parameters(parameters: Iterable[object]) -> Device | None:
    """The one device of those that are tensors, if any are."""
    found = None
    for parameter in parameters:
        device = device_among((parameter,))
        if found is not None and device not in (None, found):
            raise ValueError(f"one tensor is on {found} and another on {device}")
        found = found or device
    return found


def _as_given(cls: type[_A], value: object, dtype: DType | None) -> _A:
    """A tensor stays where it is, and anything else on the host."""
    return as_array(cls, value, dtype, device_among((value,)) or _CPU)


def _parameter(cls: type[_A], name: str, value: object, wide: DType, device: Device) -> _A:
    """Python numbers go straight to `wide`, past the policy's formats. Arrays keep their own.

    A single value is left on the host, which can check it without waiting for a GPU.
    """
    array = _as_given(cls, value, wide if isinstance(value, _PYTHON_VALUES) else None)
    if is_complex(array.dtype):
        raise TypeError(f"{name} must be real, not {array.dtype}")
    return moved(array, device) if array.ndim or array.dtype.lanes != 1 else on_host(array)


def _result_for(
    parameters: list[_A], size: Size, dtype: DType, device: Device
) -> tuple[_A, list[_A]]:
    """The result, and the parameters as they broadcast to it once its lanes are an axis."""
    if size is None:
        shapes = [parameter.shape for parameter in parameters]
        size = numpy.broadcast_shapes(*shapes) if any(shapes) else ()
    out = allocate_shaped(type(parameters[0]), dtype, size, device)
    spread = []
    for parameter in parameters:
        lanes = parameter.dtype.lanes
        if lanes not in (1, dtype.lanes):
            raise TypeError(f"a parameter of {parameter.dtype} cannot fill the lanes of {dtype}")
        if parameter.ndim:
            parameter = broadcast_view(parameter, out.shape)
            if lanes != dtype.lanes:
                parameter = subview(parameter, (..., None))
        spread.append(split_lanes(parameter))
    return out, spread


def _given(arguments: dict[str, Any]) -> str:
    return " and ".join(
        f"{name}={value!s}" if isinstance(value, Real) else f"this {name}"
        for name, value in arguments.items()
    )


def sample(
    cls: type[_A],
    counters: Counters,
    distribution: str,
    arguments: dict[str, Any],
    size: Size,
    dtype: DType,
    device: Device,
) -> _A:
    """Samples of a distribution whose parameters are real."""
    if distribution == "bernoulli":
        lowest, highest = _whole_numbers(dtype.scalar)
        if lowest > 0 or highest < 1:
            raise ValueError(f"bernoulli gives 0 and 1, and {dtype} lacks one of them")
    elif not (is_float(dtype.scalar) or is_integer(dtype)):
        raise TypeError(f"{distribution} needs a real float or integer format, not {dtype}")
    values = {"loc": 0.0, **arguments} if distribution == "exponential" else arguments
    parameters = [_parameter(cls, *item, _FLOAT64, device) for item in values.items()]
    out, parameters = _result_for(parameters, size, dtype, device)
    if not generators.fill_samples(counters, distribution, split_lanes(out), *parameters):
        needs = _NEEDS[distribution].format(dtype.scalar)
        if distribution == "uniform" and dtype.scalar in (_INT64, _UINT64):
            needs += ", and under 2^53 in size (`integers` has no such limit)"
        raise ValueError(f"{distribution} needs {needs}; it cannot take {_given(arguments)}")
    return out


def _integer_bound(cls: type[_A], name: str, value: Any, wide: DType) -> int | _A:
    if isinstance(value, int):
        return value
    # NumPy tells integers from floats in a list, whatever formats the policy names.
    value = numpy.asarray(value) if isinstance(value, _PYTHON_VALUES) else value
    array = _as_given(cls, value, None)
    if not is_integer(array.dtype):
        raise TypeError(f"{name} must be an integer, or an array of them")
    if array.ndim == 0 and array.dtype.lanes == 1:
        return index(to_scalar(array))
    if (array.dtype.scalar is _UINT64) == (wide is _UINT64):
        return array
    checked = allocate_shaped(cls, wide.with_lanes(array.dtype.lanes), array.shape, array.device)
    return cast_into(checked, array, None, "raise")


def _is_small_range(low: Any, last: Any) -> bool:
    """Whether 32 random bits a value will do: few are then rejected and drawn again."""
    return bool(-(2**31) <= low <= last < 2**31 and last - low < 2**24)


def integers(
    cls: type[_A],
    counters: Counters,
    low: Any,
    high: Any,
    endpoint: bool,
    size: Size,
    dtype: DType,
    device: Device,
) -> _A:
    limits = _whole_numbers(dtype.scalar)
    wide = _UINT64 if dtype.scalar is _UINT64 else _INT64
    low, high = (0, low) if high is None else (low, high)
    arguments = {"low": low, "high": high}
    low, high = (_integer_bound(cls, *item, wide) for item in arguments.items())
    # One past the largest integer fits no format, so a scalar goes as the last value itself.
    if isinstance(high, int) and not endpoint:
        high, endpoint = high - 1, True
    scalars = [bound for bound in (low, high) if isinstance(bound, int)]
    if all(limits[0] <= bound <= limits[1] for bound in scalars):
        small = len(scalars) == 2 and _is_small_range(low, high)
        bounds = [_parameter(cls, "a bound", bound, wide, device) for bound in (low, high)]
        out, (low, high) = _result_for(bounds, size, dtype, device)
        if generators.fill_integers(counters, split_lanes(out), low, high, endpoint, limits, small):
            return out
    raise ValueError(
        f"integers needs a range that is not empty and that {dtype.scalar} holds "
        f"({limits[0]} to {limits[1]}); it cannot take {_given(arguments)}"
    )


def require_integers_below(n: int, dtype: DType) -> None:
    lowest, highest = _whole_numbers(dtype.scalar)
    if n > 0 and (lowest > 0 or highest < n - 1):
        raise OverflowError(f"{dtype.scalar} does not hold every integer from 0 to {n - 1}")


def permutation(cls: type[_A], counters: Counters, n: int, dtype: DType, device: Device) -> _A:
    """0 to n - 1 in random order; each lane is shuffled alone."""
    require_integers_below(n, dtype)
    if n < 0:
        raise ValueError(f"there is no permutation of {n} values")
    # The shuffle is serial, so the CPU does it for every device.
    order = allocate_shaped(cls, _INT64, n, _CPU)
    if dtype.lanes == 1:
        generators.fill_permutation(counters, order)
        return moved(order if dtype is _INT64 else converted(order, dtype), device)
    out = allocate_shaped(cls, dtype, n, _CPU)
    for lane in range(dtype.lanes):
        generators.fill_permutation(counters, order)
        cast_into(subview(split_lanes(out), (..., lane)), order, "nearest_even", "native")
    return moved(out, device)
