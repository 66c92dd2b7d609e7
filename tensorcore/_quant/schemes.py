"""Block-scaled formats: what one is, and the named ones."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf, prod
from numbers import Integral, Real
from typing import Any, Literal

import numpy

from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.float_mode import in_default_float_mode
from tensorcore._dtypes.limits import finfo, holds, iinfo, is_float, is_integer
from tensorcore._dtypes.registry import dtype
from tensorcore._dtypes.spellings import normalise
from tensorcore._quant import codebooks
from tensorcore._quant.planes import Extent, Plane

SCALE_RULES = ("floor", "ceil", "even", "search")
MAX_ELEMENT_BITS = 16
MAX_CODEBOOK_BITS = 8
_FLAGS = ("zero_point", "offset", "permuted", "flat_scales")
_FLOAT32 = dtype("float32")
_NAMES: dict[tuple[object, ...], str] = {}  # by `Scheme._key`; filled below `NAMED`


class _Derived:
    """Slots that are no dataclass fields, so that `replace` and pickles leave them out."""

    __slots__ = ("_key", "_planes", "_row_roles")
    _key: tuple[object, ...]
    _planes: tuple[Plane, ...]
    _row_roles: tuple[str, ...]  # the planes that follow the axes; none if rows share a block


@dataclass(frozen=True, init=False, repr=False, slots=True)
class Scheme(_Derived):
    """A block-scaled format. A value is (code - zero point) x block scale x tensor scale.

    `element` is the format of the codes: an integer or a float of up to 16 bits. `block` values
    share a scale: a length, "row" or "tensor". `scale` is the float format of those scales.
    `zero_point` gives each block one, so that its range and not its largest magnitude is mapped.
    `tensor_scale` is True to derive one more scale from the data, or a number that fixes it.

    `scale_rule` chooses a power-of-two scale: "floor" (OCP's), "ceil" (nothing clips) or "even".
    Other scales round to nearest, or up under "ceil". "search" keeps the least squared error.

    A `block` of (rows, columns) is a tile, whose columns lie along the blocked axis. `permuted`
    stores that axis in another order, and blocks run over what is stored.

    The other fields give a second form, which is computed in float32, in this order:
    (super-scale x scale) x codebook[code] + (super-offset x offset). `codebook` lists the 2 to 256
    values that unsigned codes stand for. `offset` adds a number to each block, in the format of its
    scale. If `scale` is itself a Scheme, scales and offsets are quantized: its `element` holds
    them, its `block` counts blocks, and its `scale` is the format of the super-scales.

    `flat_scales` is bitsandbytes' double quantization. The blocks of `scale` then run on from row
    to row, it may have a codebook, and one number, the scale offset, is added to every scale.
    """

    element: DType
    block: int | Literal["row", "tensor"] | tuple[int, int]
    scale: "DType | Scheme"
    zero_point: bool
    tensor_scale: bool | float
    scale_rule: str
    codebook: tuple[float, ...] | None
    offset: bool
    permuted: bool
    flat_scales: bool

    def __init__(
        self,
        element: object,
        *,
        block: int | str | tuple[int, int] = 32,
        scale: object = "float32",
        zero_point: bool = False,
        tensor_scale: bool | float | None = False,
        scale_rule: str = "floor",
        codebook: Iterable[float] | None = None,
        offset: bool = False,
        permuted: bool = False,
        flat_scales: bool = False,
    ) -> None:
        flags = dict(zip(_FLAGS, (zero_point, offset, permuted, flat_scales), strict=True))
        for name, flag in flags.items():
            if not isinstance(flag, bool | numpy.bool):
                raise TypeError(f"{name} is True or False, not {flag!r}")
        if normalise(str(scale_rule)) not in SCALE_RULES:
            raise ValueError(f"scale_rule must be one of {SCALE_RULES}, not {scale_rule!r}")
        values = {
            "element": _checked_element(dtype(element), zero_point or offset),
            "block": _checked_block(block),
            "scale": scale if isinstance(scale, Scheme) else _checked_scale(dtype(scale)),
            "tensor_scale": _checked_tensor_scale(tensor_scale),
            "scale_rule": normalise(str(scale_rule)),
            "codebook": None if codebook is None else _checked_codebook(codebook, dtype(element)),
            **{name: bool(flag) for name, flag in flags.items()},
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)
        _check_combination(self)
        # True == 1.0, but one derives the tensor scale and the other fixes it.
        object.__setattr__(self, "_key", (*values.values(), self.tensor_scale is True))
        object.__setattr__(self, "_planes", _list_planes(self))
        shares = self.block == "tensor" or self.block_rows > 1 or self.flat_scales
        roles = tuple(plane.role for plane in self._planes if plane.follows_axes and not shares)
        object.__setattr__(self, "_row_roles", roles)

    @property
    def name(self) -> str | None:
        """What `tc.scheme` knows this scheme as, or None."""
        return _NAMES.get(self._key)

    @property
    def bits_per_value(self) -> float:
        """The size of all planes, per value of a large tensor whose blocks are whole."""
        bits = 0.0
        for plane in self._planes:
            lengths = [extent for extent in plane.block if isinstance(extent, int)]
            if plane.block and plane.span != "axis" and len(lengths) == len(plane.block):
                bits += plane.dtype.bits / prod(lengths)
        return bits

    @property
    def scale_format(self) -> DType:
        """The format of the planes of scales and offsets."""
        return self.scale.element if isinstance(self.scale, Scheme) else self.scale

    @property
    def block_rows(self) -> int:
        """A tile's rows; 1 for other blocks."""
        return self.block[0] if isinstance(self.block, tuple) else 1

    @property
    def block_columns(self) -> int | Literal["row", "tensor"]:
        """A block's extent along the blocked axis."""
        return self.block[1] if isinstance(self.block, tuple) else self.block

    @property
    def super_block(self) -> int | None:
        """How many values share a super-scale; None if the scales are not quantized."""
        if not isinstance(self.scale, Scheme):
            return None
        assert isinstance(self.block, int)
        assert isinstance(self.scale.block, int)
        return self.block * self.scale.block

    @property
    def is_affine(self) -> bool:
        """Whether values take the second form: with a codebook, offsets or quantized scales."""
        return self.codebook is not None or self.offset or isinstance(self.scale, Scheme)

    @property
    def is_simple(self) -> bool:
        """Whether values take the first form, with no tiles and no permutation."""
        return not (self.is_affine or self.permuted or isinstance(self.block, tuple))

    @property
    def planes(self) -> tuple[Plane, ...]:
        """The arrays that a tensor of this scheme consists of, codes first."""
        return self._planes

    @property
    def stored_planes(self) -> list[Plane]:
        """The planes that take room: all but those whose value the scheme fixes."""
        return [plane for plane in self._planes if plane.fixed is None]

    def replace(self, **changes: Any) -> "Scheme":
        """A scheme that differs in these fields."""
        return replace(self, **changes)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            with suppress(ValueError):
                other = scheme(other)
        return self._key == other._key if isinstance(other, Scheme) else NotImplemented

    def __hash__(self) -> int:
        return hash(_NAMES.get(self._key, self._key))

    def __repr__(self) -> str:
        scale = self.scale if isinstance(self.scale, Scheme) else self.scale.name
        text = f"element={self.element.name!r}, block={self.block!r}, scale={scale!r}"
        text += "".join(f", {flag}=True" for flag in _FLAGS if getattr(self, flag))
        if self.tensor_scale:
            text += f", tensor_scale={self.tensor_scale!r}"
        if self.scale_rule != "floor":
            text += f", scale_rule={self.scale_rule!r}"
        if self.codebook:
            # Float32's shortest digits give the same codebook.
            text += f", codebook=({', '.join(str(numpy.float32(v)) for v in self.codebook)})"
        return f"Scheme({text})"

    def __str__(self) -> str:
        return self.name or repr(self)

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


def _list_planes(scheme: Scheme) -> tuple[Plane, ...]:
    block: tuple[Extent, ...] = (1, scheme.block_columns)
    if scheme.block == "tensor":
        block = ("tensor",)
    elif isinstance(scheme.block, tuple):
        block = (1, *scheme.block)
    planes = [Plane("codes", scheme.element, (1,))]
    inner = scheme.scale
    for role in ("scales", "offsets")[: 1 + scheme.offset]:
        planes.append(Plane(role, scheme.scale_format, block))
        if isinstance(inner, Scheme) and scheme.flat_scales:
            counts = (scheme.block_columns, inner.block_columns)
            planes.append(Plane("super_scales", inner.scale_format, counts, span="flat"))
            planes.append(Plane("scale_offset", _FLOAT32, ()))
        elif isinstance(inner, Scheme):
            planes.append(Plane(f"super_{role}", inner.scale_format, (1, scheme.super_block or 1)))
    if scheme.zero_point:
        points = zero_point_format(scheme.element)
        planes.append(Plane("zero_points", points, block, ("integer", "float")))
    if scheme.tensor_scale:
        fixed = None if scheme.tensor_scale is True else scheme.tensor_scale
        planes.append(Plane("tensor_scale", _FLOAT32, (), ("float",), fixed))
    if scheme.permuted:
        planes.append(Plane("permutation", dtype("int32"), (1,), span="axis"))
    return tuple(planes)


def zero_point_format(element: DType) -> DType:
    """For integers, wide enough that a block far from zero can still use every code."""
    if not is_integer(element):
        return element
    return dtype("int16" if element.bits <= 8 else "int32")


def _checked_element(element: DType, is_shifted: object) -> DType:
    is_real = is_integer(element) or is_float(element)
    if not is_real or element.lanes != 1 or element.bits > MAX_ELEMENT_BITS:
        raise ValueError(
            f"an element is an integer or a real float of up to {MAX_ELEMENT_BITS} bits, "
            f"with one lane, not {element}"
        )
    if is_float(element) and finfo(element).min > 0:
        raise ValueError(f"{element} has no zero, so it can be a scale but not an element")
    if is_integer(element) and iinfo(element).max == 0 and not is_shifted:
        raise ValueError(f"{element} has no positive value, so it needs zero_point=True")
    return element


def _checked_block(block: object) -> object:
    if isinstance(block, str):
        if normalise(block) not in ("row", "tensor"):
            raise ValueError(f'block is a length, "row" or "tensor", not {block!r}')
        return normalise(block)
    if not isinstance(block, tuple | list):
        return _checked_length(block)
    if len(block) != 2:
        raise ValueError(f"a tile is (rows, columns), not {block!r:.80}")
    rows, columns = map(_checked_length, block)
    return columns if rows == 1 else (rows, columns)


def _checked_length(length: object) -> int:
    if isinstance(length, bool) or not isinstance(length, Integral):
        raise TypeError(
            f'block is a length, "row" or "tensor", or a tile\'s two lengths, not {length!r:.80}'
        )
    if not 1 <= int(length) < 1 << 63:
        raise ValueError(f"a block's length must be 1 to 2^63 - 1, not {length}")
    return int(length)


@in_default_float_mode
def _checked_codebook(codebook: Any, element: DType) -> tuple[float, ...]:
    if not is_integer(element) or iinfo(element).min < 0 or element.bits > MAX_CODEBOOK_BITS:
        raise ValueError(f"the codes of a codebook are uint1 to uint8, not {element}")
    entries = codebook.tolist() if hasattr(codebook, "tolist") else codebook
    entries = list(entries) if isinstance(entries, Iterable) else [None]
    if not all(isinstance(entry, Real) for entry in entries):
        raise TypeError(f"a codebook is a list of real numbers, not {codebook!r:.80}")
    if not 2 <= len(entries) <= 1 << element.bits:
        raise ValueError(
            f"a codebook for {element} has 2 to {1 << element.bits} values, not {len(entries)}"
        )
    if not all(abs(entry) <= finfo(_FLOAT32).max for entry in entries):
        raise ValueError("a codebook's values must be finite in float32")
    with numpy.errstate(all="ignore"):
        values = tuple(numpy.array(entries, numpy.float32).tolist())
    if len(set(values)) < 2:
        raise ValueError("a codebook needs two different values")
    return values


def _check_combination(scheme: Scheme) -> None:
    if scheme.permuted and isinstance(scheme.block, tuple):
        raise ValueError("a scheme cannot have both tiles and a permutation")
    if isinstance(scheme.scale, Scheme):
        _check_quantized_scales(scheme, scheme.scale)
    elif scheme.flat_scales:
        raise ValueError("flat_scales needs quantized scales: scale=tc.Scheme(...)")
    if not scheme.is_affine:
        return
    what = "a scheme with a codebook, offsets or quantized scales"
    if scheme.zero_point or scheme.tensor_scale:
        raise ValueError(f"{what} has no {'zero_point' if scheme.zero_point else 'tensor_scale'}")
    top = scheme.scale.scale_format if isinstance(scheme.scale, Scheme) else scheme.scale
    for format in (scheme.element, scheme.scale_format, top):
        if not holds(_FLOAT32, format):
            raise ValueError(f"{what} is computed in float32, which does not hold {format}")


def _check_quantized_scales(scheme: Scheme, inner: Scheme) -> None:
    if not (isinstance(scheme.block, int) and isinstance(inner.block, int)):
        raise ValueError("with quantized scales, both schemes' blocks must be lengths")
    _checked_length(scheme.block * inner.block)
    is_nested = isinstance(inner.scale, Scheme)
    if is_nested or inner.tensor_scale or any(getattr(inner, flag) for flag in _FLAGS):
        raise ValueError("the scheme of scales has only an element, a block and a float scale")
    if inner.codebook and not scheme.flat_scales:
        raise ValueError("the scheme of scales can have a codebook only with flat_scales=True")
    if scheme.flat_scales and (scheme.offset or scheme.permuted):
        raise ValueError("a scheme with flat_scales has no offsets and no permutation")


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


def _ggml(element: str, block: int, scales: str | None = None, **others: Any) -> Scheme:
    """ggml's scales are float16, or integers under a float16 for each 256 values."""
    scale = Scheme(scales, block=256 // block, scale="float16") if scales else "float16"
    return Scheme(element, block=block, scale=scale, scale_rule="search", **others)


NAMED = {
    "mxfp8_e4m3": Scheme("float8_e4m3fn", scale="float8_e8m0fnu"),
    "mxfp8_e5m2": Scheme("float8_e5m2", scale="float8_e8m0fnu"),
    "mxfp6_e2m3": Scheme("float6_e2m3fn", scale="float8_e8m0fnu"),
    "mxfp6_e3m2": Scheme("float6_e3m2fn", scale="float8_e8m0fnu"),
    "mxfp4": Scheme("float4_e2m1fn", scale="float8_e8m0fnu"),
    "mxint8": Scheme("int8", scale="float8_e8m0fnu", tensor_scale=2**-6),
    "nvfp4": Scheme("float4_e2m1fn", block=16, scale="float8_e4m3fn", tensor_scale=True),
    "q4_0": _ggml("int4", 32),
    "q4_1": _ggml("uint4", 32, offset=True),
    "q5_0": _ggml("int5", 32),
    "q5_1": _ggml("uint5", 32, offset=True),
    "q8_0": _ggml("int8", 32),
    "q2_k": _ggml("uint2", 16, "uint4", offset=True),
    "q3_k": _ggml("int3", 16, "int6"),
    "q4_k": _ggml("uint4", 32, "uint6", offset=True),
    "q5_k": _ggml("uint5", 32, "uint6", offset=True),
    "q6_k": _ggml("int6", 16, "int8"),
    "iq4_nl": _ggml("uint4", 32, codebook=codebooks.IQ4),
    "iq4_xs": _ggml("uint4", 32, "int6", codebook=codebooks.IQ4),
    "nf4": Scheme("uint4", block=64, codebook=codebooks.NF4),
    "sign": _ggml("uint1", 128, codebook=codebooks.SIGN),
}
_NAMES.update({known._key: name for name, known in NAMED.items()})
_ALIASES = {"q1_0": "sign"}
# How the names of MX, NVIDIA and llama.cpp types begin, so that a near miss gets advice.
_LIKE_A_NAME = re.compile(r"mx|nv|(ud_)?[it]?q\d")
_MIX = re.compile(r"(?:ud_)?(q[2-6]_k|mxfp4)_(?:s|m|l|xl|moe)")
_READ_ONLY = re.compile(r"(ud_)?(iq[123]_(xxs|xs|s|m)|tq[12]_0|q2_0)")


def scheme(spec: str | Scheme, /) -> Scheme:
    """The scheme of that name, in any letter case. A `Scheme` stands for itself.

    Options after colons change a scheme, or give a format scales: "mxfp4:search", "int4:32:f16",
    "e4m3fn:128x128".
    """
    if isinstance(spec, Scheme):
        return spec
    if not isinstance(spec, str | DType):
        raise TypeError(f"a scheme is a tc.Scheme or its name, not {type(spec).__name__}")
    return NAMED.get(str(spec).lower()) or _spelled(str(spec))


def _spelled(spelling: str) -> Scheme:
    base, *options = map(normalise, spelling.split(":"))
    if base in _ALIASES and not _is_format(base):
        base = _ALIASES[base]
    if base not in NAMED and (not options or means_scheme(base)):
        raise ValueError(f"{spelling[:80]!r} names no scheme; {_advice(base)}")
    changes = dict(map(_option, options))
    if len(changes) < len(options):
        raise ValueError(f"{spelling[:80]!r} sets one field of its scheme twice")
    # A program may have registered a float under a name such as "nf4", and then means that.
    is_named = base in NAMED and not (options and _is_format(base))
    return NAMED[base].replace(**changes) if is_named else Scheme(base, **changes)


def means_scheme(name: str) -> bool:
    """Whether a normalised name is a scheme's, or is no format's and looks like a scheme's."""
    return name in NAMED or bool(_LIKE_A_NAME.match(name) and not _is_format(name))


def _advice(name: str) -> str:
    from difflib import get_close_matches

    if mix := _MIX.fullmatch(name):
        return (
            f"it is llama.cpp's name for a mix of formats. Say {mix[1]}; in convert, "
            "--set '*.ffn_down.*=q6_k' and the like give some tensors more bits"
        )
    if _READ_ONLY.fullmatch(name):
        return "tensorcore reads such GGUF files, but only llama-quantize makes them"
    nearest = [known for known in NAMED if name in known] or get_close_matches(name, NAMED)
    if nearest and means_scheme(name):
        return f"say {' or '.join(nearest)}"
    return (
        f"the names are {', '.join(NAMED)}. Describe any other as in 'int4:32:f16', "
        "or with tc.Scheme(element=..., block=..., scale=...)"
    )


def _is_format(name: str) -> bool:
    with suppress(ValueError):
        return dtype(name) is not None
    return False


def _option(option: str) -> tuple[str, Any]:
    if option.isdecimal():
        return "block", int(option)
    if tile := re.fullmatch(r"([0-9]+)x([0-9]+)", option):
        return "block", (int(tile[1]), int(tile[2]))
    if option in ("row", "tensor"):
        return "block", option
    if option in SCALE_RULES:
        return "scale_rule", option
    if option in ("zero_point", "tensor_scale", "offset", "permuted"):
        return option, True
    try:
        return "scale", dtype(option)
    except ValueError:
        raise ValueError(
            f"{option[:80]!r} is not an option of a scheme: give a block length, row, tensor, "
            "a tile such as 128x128, the scales' format, zero_point, tensor_scale, offset, "
            f"permuted, or one of {', '.join(SCALE_RULES)}"
        ) from None


def schemes() -> tuple[Scheme, ...]:
    """Every named scheme."""
    return tuple(NAMED.values())
