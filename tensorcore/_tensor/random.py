"""What `tc.random` exports."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from operator import index
from typing import Any, Self

from tensorcore._core.counters import Counters
from tensorcore._core.device import Device
from tensorcore._core.options import OptionsLike, merge_options
from tensorcore._core.policy.resolve import current_stream, default_device, default_dtype
from tensorcore._core.views import normalise_axis
from tensorcore._dtypes import registry
from tensorcore._dtypes.descriptor import DType
from tensorcore._ops.random import sampling
from tensorcore._ops.random.sampling import Size
from tensorcore._tensor.creation import asarray
from tensorcore._tensor.tensor import Tensor

_Place = Device | str | None
_Seed = int | Sequence[int] | None
_INDEX = registry.dtype("int64")


class _Samplers:
    __slots__ = ()

    def _counters_on(self, device: Device) -> Counters:
        raise NotImplementedError

    def _resolve(
        self,
        parameters: Iterable[object],
        dtype: object,
        device: _Place,
        options: OptionsLike,
        integer: bool = False,
    ) -> tuple[Counters, DType, Device]:
        format, named = merge_options(dtype, device, options)
        theirs = sampling.device_of_parameters(parameters)
        place = default_device(named or theirs)
        return self._counters_on(place), format or default_dtype(place, integer), place

    def _sample(
        self,
        distribution: str,
        arguments: dict[str, object],
        size: Size,
        dtype: object,
        device: _Place,
        options: OptionsLike,
    ) -> Tensor:
        counters, format, place = self._resolve(arguments.values(), dtype, device, options)
        return sampling.sample(Tensor, counters, distribution, arguments, size, format, place)

    def uniform(
        self,
        low: object = 0.0,
        high: object = 1.0,
        size: Size = None,
        *,
        dtype: object = None,
        device: _Place = None,
        options: OptionsLike = None,
    ) -> Tensor:
        """Samples inside [low, high), in any format.

        They are drawn from the format's first value not below `low`, and rounded down.
        """
        return self._sample("uniform", {"low": low, "high": high}, size, dtype, device, options)

    def random(
        self,
        size: Size = None,
        dtype: object = None,
        *,
        device: _Place = None,
        options: OptionsLike = None,
    ) -> Tensor:
        """`uniform` in [0, 1)."""
        return self.uniform(0.0, 1.0, size, dtype=dtype, device=device, options=options)

    def normal(
        self,
        loc: object = 0.0,
        scale: object = 1.0,
        size: Size = None,
        *,
        dtype: object = None,
        device: _Place = None,
        options: OptionsLike = None,
    ) -> Tensor:
        """Normal samples with mean `loc` and standard deviation `scale`."""
        return self._sample("normal", {"loc": loc, "scale": scale}, size, dtype, device, options)

    def standard_normal(
        self,
        size: Size = None,
        dtype: object = None,
        *,
        device: _Place = None,
        options: OptionsLike = None,
    ) -> Tensor:
        """`normal` with mean 0 and standard deviation 1."""
        return self.normal(0.0, 1.0, size, dtype=dtype, device=device, options=options)

    def exponential(
        self,
        scale: object = 1.0,
        size: Size = None,
        *,
        dtype: object = None,
        device: _Place = None,
        options: OptionsLike = None,
    ) -> Tensor:
        """Exponential samples with mean `scale`."""
        return self._sample("exponential", {"scale": scale}, size, dtype, device, options)

    def truncated_normal(
        self,
        low: object = -2.0,
        high: object = 2.0,
        size: Size = None,
        *,
        dtype: object = None,
        device: _Place = None,
        options: OptionsLike = None,
    ) -> Tensor:
        """Standard normal samples that fall in [low, high]. Either bound may be infinite.

        Each is rounded to the nearest of the format's values in that interval.
        """
        return self._sample(
            "truncated_normal", {"low": low, "high": high}, size, dtype, device, options
        )

    def bernoulli(
        self,
        p: object = 0.5,
        size: Size = None,
        *,
        dtype: object = None,
        device: _Place = None,
        options: OptionsLike = None,
    ) -> Tensor:
        """True, or 1, with probability `p`. The format is bool unless another is named."""
        dtype, device = merge_options(dtype, device, options)
        return self._sample("bernoulli", {"p": p}, size, dtype or "bool", device, None)

    def integers(
        self,
        low: object,
        high: object = None,
        size: Size = None,
        dtype: object = None,
        endpoint: bool = False,
        *,
        device: _Place = None,
        options: OptionsLike = None,
    ) -> Tensor:
        """Equally likely integers in [low, high), or in [0, low); `endpoint` includes `high`.

        Any format will do that holds every one of them exactly.
        """
        counters, format, place = self._resolve((low, high), dtype, device, options, integer=True)
        return sampling.integers(Tensor, counters, low, high, bool(endpoint), size, format, place)

    def permutation(
        self,
        x: object,
        axis: int = 0,
        *,
        dtype: object = None,
        device: _Place = None,
        options: OptionsLike = None,
    ) -> Tensor:
        """The integers below `x` in random order; or a copy of an array, shuffled along `axis`."""
        counters, format, place = self._resolve((x,), dtype, device, options, integer=True)
        if hasattr(x, "__index__") and getattr(x, "ndim", 0) == 0:
            return sampling.permutation(Tensor, counters, index(x), format, place)
        values = asarray(x, dtype, device=place, options=options)
        if values.ndim == 0:
            raise TypeError(f"permutation takes an integer or an array with an axis, not {x!r}")
        axis = normalise_axis(axis, values.ndim)
        order = sampling.permutation(Tensor, counters, values.shape[axis], _INDEX, place)
        return values[(slice(None),) * axis + (order,)]

    def choice(
        self,
        a: object,
        size: Size = None,
        replace: bool = True,
        p: object = None,
        axis: int = 0,
        *,
        dtype: object = None,
        device: _Place = None,
        options: OptionsLike = None,
    ) -> Tensor:
        """Samples of the integers below `a`, or of an array's slices along `axis`.

        `p` has a weight for each, in any format. The weights need not add up to 1.
        """
        from tensorcore._ops.random.choice import choose

        counters, format, place = self._resolve((a, p), dtype, device, options, integer=True)
        if hasattr(a, "__index__") and getattr(a, "ndim", 0) == 0:
            return choose(counters, index(a), size, bool(replace), p, format, place)
        values = asarray(a, dtype, device=place, options=options)
        if values.ndim == 0:
            raise TypeError(f"choice takes an integer or an array with an axis, not {a!r}")
        axis = normalise_axis(axis, values.ndim)
        chosen = choose(counters, values.shape[axis], size, bool(replace), p, _INDEX, place)
        return values[(slice(None),) * axis + (chosen,)]


class Generator(Counters, _Samplers):
    """A source of random values. Get one from `default_rng`.

    Threads may share it: no two calls get the same values. A pickle or a copy resumes from the same
    state. As the `rng` of a cast it serves stochastic rounding, from a separate counter.
    """

    def _counters_on(self, device: Device) -> Counters:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (0,), self.__getstate__()

    def __repr__(self) -> str:
        return f"<tensorcore.random.Generator (Philox) at {id(self):#x}>"


class _CurrentStream(_Samplers):
    """What the functions of `tc.random` are bound to. They pickle as the module's attributes."""

    def _counters_on(self, device: Device) -> Counters:
        return current_stream(device)._counters

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, ("tensorcore.random",)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def default_rng(seed: _Seed | Generator = None) -> Generator:
    """A generator from a non-negative integer or a sequence of them, or else from the system."""
    return seed if isinstance(seed, Generator) else Generator(seed)


def seed(seed: _Seed = None, *, device: _Place = None) -> None:
    """Restarts the current stream's generator, as `default_rng(seed)` would start."""
    current_stream(device)._counters.__setstate__(Counters(seed).__getstate__())


_current = _CurrentStream()
bernoulli = _current.bernoulli
choice = _current.choice
exponential = _current.exponential
integers = _current.integers
normal = _current.normal
permutation = _current.permutation
random = _current.random
standard_normal = _current.standard_normal
truncated_normal = _current.truncated_normal
uniform = _current.uniform
