"""Block-scaled formats: what one is, and the named ones."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from math import inf
from numbers import Integral, Real
from typing import Any, Literal

import numpy

from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import finfo, iinfo, is_float, is_integer
from tensorcore._dtypes.registry import dtype
from tensorcore._dtypes.spellings import normalise
from tensorcore._quant.planes import Plane

SCALE_RULES = ("floor", "ceil", "even", "search")
MAX_ELEMENT_BITS = 16


@dataclass(frozen=True, init=False, repr=False, slots=True)
class Scheme:
    """A block-scaled format. A value is (code - zero point) x block scale x tensor scale.

    `element` is the format of the codes: an integer or a float of up to 16 bits. `block` values
    share a scale: a length, "row" or "tensor". `scale` is the float format of those scales.
    `zero_point` gives each block one, so that its range and not its largest magnitude is mapped.
    `tensor_scale` is True to derive one more factor from the data, or a number that fixes it.

    `scale_rule` picks a power-of-two scale: "floor" (OCP's), "ceil" (nothing clips) or "even".
    Other scales round to nearest, or up under "ceil". "search" keeps the least squared error.
    """

    element: DType
    block: int | Literal["row", "tensor"]
    scale: DType
    zero_point: bool
    tensor_scale: bool | float
    scale_rule: str

    def __init__(
        self,
        element: object,
        *,
        block: int | str = 32,
        scale: object = "float32",
        zero_point: bool = False,
        tensor_scale: bool | float | None = False,
        scale_rule: str = "floor",
    ) -> None:
        if not isinstance(zero_point, bool | numpy.bool):
            raise TypeError(f"zero_point is True or False, not {zero_point!r}")
        if normalise(str(scale_rule)) not in SCALE_RULES:
            raise ValueError(f"scale_rule must be one of {SCALE_RULES}, not {scale_rule!r}")
        values = (
            _checked_element(dtype(element), zero_point),
            _checked_block(block),
            _checked_scale(dtype(scale)),
            bool(zero_point),
            _checked_tensor_scale(tensor_scale),
            normalise(str(scale_rule)),
        )
        for field, value in zip(fields(self), values, strict=True):
            object.__setattr__(self, field.name, value)

    @property
    def name(self) -> str | None:
        """What `tc.scheme` knows this scheme as, or None."""
        return _NAMES.get(self._key())

    @property
    def planes(self) -> tuple[Plane, ...]:
        """The arrays that a tensor of this scheme consists of, codes first."""
        return _planes(self)

    def replace(self, **changes: Any) -> "Scheme":
        """A scheme that differs in these fields."""
        return replace(self, **changes)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            with suppress(ValueError):
                other = scheme(other)
        return self._key() == other._key() if isinstance(other, Scheme) else NotImplemented

    def __hash__(self) -> int:
        key = self._key()
        return hash(_NAMES.get(key, key))

    def _key(self) -> tuple[object, ...]:
        # True == 1.0, but one derives the tensor scale and the other fixes it.
        factor = (self.tensor_scale is True, self.tensor_scale)
        return self.element, self.block, self.scale, self.zero_point, factor, self.scale_rule

    def __repr__(self) -> str:
        text = f"element={self.element.name!r}, block={self.block!r}, scale={self.scale.name!r}"
        if self.zero_point:
            text += ", zero_point=True"
        if self.tensor_scale:
            text += f", tensor_scale={self.tensor_scale!r}"
        if self.scale_rule != "floor":
            text += f", scale_rule={self.scale_rule!r}"
        return f"Scheme({text})"

    def __str__(self) -> str:
        return self.name or repr(self)

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


@lru_cache(256)
def _planes(scheme: Scheme) -> tuple[Plane, ...]:
    block = ("tensor",) if scheme.block == "tensor" else (1, scheme.block)
    planes = [Plane("codes", scheme.element, (1,)), Plane("scales", scheme.scale, block)]
    if scheme.zero_point:
        points = zero_point_format(scheme.element)
        planes.append(Plane("zero_points", points, block, ("integer", "float")))
    if scheme.tensor_scale:
        fixed = None if scheme.tensor_scale is True else scheme.tensor_scale
        planes.append(Plane("tensor_scale", dtype("float32"), (), ("float",), fixed))
    return tuple(planes)


def zero_point_format(element: DType) -> DType:
    """For integers, wide enough that a block far from zero can still use every code."""
    if not is_integer(element):
        return element
    return dtype("int16" if element.bits <= 8 else "int32")


def _checked_element(element: DType, zero_point: object) -> DType:
    is_real = is_integer(element) or is_float(element)
    if not is_real or element.lanes != 1 or element.bits > MAX_ELEMENT_BITS:
        raise ValueError(
            f"an element is an integer or a real float of up to {MAX_ELEMENT_BITS} bits, "
            f"with one lane, not {element}"
        )
    if is_float(element) and finfo(element).min > 0:
        raise ValueError(f"{element} has no zero, so it can be a scale but not an element")
    if is_integer(element) and iinfo(element).max == 0 and not zero_point:
        raise ValueError(f"{element} has no positive value, so it needs zero_point=True")
    return element


def _checked_block(block: object) -> object:
    if isinstance(block, str):
        if normalise(block) not in ("row", "tensor"):
            raise ValueError(f'block is a length, "row" or "tensor", not {block!r}')
        return normalise(block)
    if isinstance(block, bool) or not isinstance(block, Integral):
        raise TypeError(f'block is a length, "row" or "tensor", not {block!r}')
    if not 1 <= int(block) < 1 << 63:
        raise ValueError(f"a block's length must be 1 to 2^63 - 1, not {block}")
    return int(block)


def _checked_scale(scale: DType) -> DType:
    if not is_float(scale) or scale.lanes != 1:
        raise ValueError(f"a scale is a real float with one lane, not {scale}")
    return scale


@in_default_float_mode
def _checked_tensor_scale(factor: object) -> bool | float:
    if factor is None or isinstance(factor, bool | numpy.bool):
        return bool(factor)
    if not isinstance(factor, Real):
        raise TypeError(f"tensor_scale is True, False or a number, not {factor!r}")
    if not 0 < float(factor) < inf:
        raise ValueError(f"a fixed tensor_scale must be positive and finite, not {factor}")
    return float(factor)


NAMED = {
    "mxfp8_e4m3": Scheme("float8_e4m3fn", scale="float8_e8m0fnu"),
    "mxfp8_e5m2": Scheme("float8_e5m2", scale="float8_e8m0fnu"),
    "mxfp6_e2m3": Scheme("float6_e2m3fn", scale="float8_e8m0fnu"),
    "mxfp6_e3m2": Scheme("float6_e3m2fn", scale="float8_e8m0fnu"),
    "mxfp4": Scheme("float4_e2m1fn", scale="float8_e8m0fnu"),
    "mxint8": Scheme("int8", scale="float8_e8m0fnu", tensor_scale=2**-6),
    "nvfp4": Scheme("float4_e2m1fn", block=16, scale="float8_e4m3fn", tensor_scale=True),
}
_NAMES = {known._key(): name for name, known in NAMED.items()}
NAME_PREFIXES = ("mx", "nv")


def scheme(spec: str | Scheme, /) -> Scheme:
    """The scheme of that name, in any letter case. A `Scheme` stands for itself.

    Options after colons change a scheme, or give a format scales: "mxfp4:search", "int4:32:f16".
    """
    if isinstance(spec, Scheme):
        return spec
    if not isinstance(spec, str | DType):
        raise TypeError(f"a scheme is a tc.Scheme or its name, not {type(spec).__name__}")
    return NAMED.get(str(spec).lower()) or _spelled(str(spec))


def _spelled(spelling: str) -> Scheme:
    base, *options = map(normalise, spelling.split(":"))
    if base not in NAMED and (not options or base.startswith(NAME_PREFIXES)):
        raise ValueError(
            f"{spelling[:80]!r} names no scheme; the names are {', '.join(NAMED)}. Describe any "
            "other as in 'int4:32:f16', or with tc.Scheme(element=..., block=..., scale=...)"
        )
    changes = dict(map(_option, options))
    if len(changes) < len(options):
        raise ValueError(f"{spelling[:80]!r} sets one field of its scheme twice")
    return NAMED[base].replace(**changes) if base in NAMED else Scheme(base, **changes)


def _option(option: str) -> tuple[str, Any]:
    if option.isdecimal():
        return "block", int(option)
    if option in ("row", "tensor"):
        return "block", option
    if option in SCALE_RULES:
        return "scale_rule", option
    if option in ("zero_point", "tensor_scale"):
        return option, True
    try:
        return "scale", dtype(option)
    except ValueError:
        raise ValueError(
            f"{option[:80]!r} is not an option of a scheme: give a block length, row, tensor, "
            f"the scales' format, zero_point, tensor_scale, or one of {', '.join(SCALE_RULES)}"
        ) from None


def schemes() -> tuple[Scheme, ...]:
    """Every named scheme."""
    return tuple(NAMED.values())
