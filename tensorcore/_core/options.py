"""A device and a format, as one value that creation functions and samplers take."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy

from tensorcore._core.device import Device, device as as_device
from tensorcore._core.policy.resolve import default_dtype
from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.limits import is_float, is_integer
from tensorcore._dtypes.registry import dtype as as_dtype

_KINDS = {"float": is_float, "int": is_integer}


@dataclass(frozen=True, init=False)
class CreationOptions:
    """A new tensor's `device` and `dtype`. None means the policy's, when the tensor is made.

    `kind` is "float" or "int" to ask for the policy's format of that kind.
    """

    device: Device | None
    dtype: DType | None
    kind: str | None

    def __init__(
        self, device: Device | str | None = None, dtype: object = None, kind: str | None = None
    ) -> None:
        format = None if dtype is None else as_dtype(dtype)
        kind = kind.lower() if isinstance(kind, str) else kind
        if kind not in (None, *_KINDS):
            raise ValueError(f"kind is 'float', 'int' or None, not {kind!r}")
        if kind and format and not _KINDS[kind](format.scalar):
            raise ValueError(
                f"the options ask for a format of kind {kind!r}, but dtype is {format}"
            )
        object.__setattr__(self, "device", None if device is None else as_device(device))
        object.__setattr__(self, "dtype", format)
        object.__setattr__(self, "kind", None if format else kind)

    @classmethod
    def float(cls, device: Device | str | None = None) -> CreationOptions:
        """Options for the policy's `float_dtype`."""
        return cls(device, kind="float")

    @classmethod
    def int(cls, device: Device | str | None = None) -> CreationOptions:
        """Options for the policy's `int_dtype`."""
        return cls(device, kind="int")

    @classmethod
    def bool(cls, device: Device | str | None = None) -> CreationOptions:
        """Options for `bool`."""
        return cls(device, "bool")

    def with_dtype(self, dtype: object) -> CreationOptions:
        """These options with another format."""
        return CreationOptions(self.device, dtype)

    def with_device(self, device: Device | str | None) -> CreationOptions:
        """These options with another device."""
        return CreationOptions(device, self.dtype, self.kind)

    def dtype_or(self, default: object) -> DType:
        """The format that these options ask for now, or `default` if they ask for none."""
        return self._format() or as_dtype(default)

    def _format(self) -> DType | None:
        return default_dtype(self.device, self.kind == "int") if self.kind else self.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return CreationOptions, (self.device, self.dtype, self.kind)


OptionsLike = CreationOptions | Device | DType | str | tuple[Device | str | None, object] | None


def _as_options(options: Any) -> CreationOptions:
    if isinstance(options, CreationOptions):
        return options
    if isinstance(options, tuple) and len(options) == 2:
        return CreationOptions(*options)
    of_torch = type(options).__name__ if type(options).__module__ == "torch" else None
    if isinstance(options, Device) or of_torch == "device":
        return CreationOptions(options)
    if isinstance(options, str) and re.match(r"(cpu|cuda(_host)?)\b", options.strip().lower()):
        return CreationOptions(options)
    if isinstance(options, DType | str | type | numpy.dtype) or of_torch == "dtype":
        return CreationOptions(dtype=options)
    raise TypeError(
        "options is a CreationOptions, a device, a format or a (device, format) pair, "
        f"not {type(options).__name__}"
    )


def merge_options(
    dtype: object, device: Device | str | None, options: object
) -> tuple[DType | None, Device | None]:
    """The format and the device that a call asks for, in its arguments or its options."""
    format = None if dtype is None else as_dtype(dtype)
    place = None if device is None else as_device(device)
    if options is None:
        return format, place
    given = _as_options(options)
    for name, argument, option in (("dtype", format, given.dtype), ("device", place, given.device)):
        if argument and option and argument is not option:
            raise ValueError(f"{name} is given twice: as {argument}, and in options as {option}")
    merged = CreationOptions(place or given.device, format or given.dtype, given.kind)
    return merged._format(), merged.device
