"""GGUF's tensor types, and the format or scheme that holds each one's values."""

from math import prod
from typing import NamedTuple

from tensorcore._dtypes.descriptor import DType
from tensorcore._dtypes.registry import dtype
from tensorcore._quant.schemes import NAMED, Scheme


class TensorType(NamedTuple):
    """`block` values take `nbytes`. A type that is not `writable` is only decoded, or copied.

    `levels` are the numbers in the grid of an IQ1 to IQ3 type, in the order of their codes.
    """

    name: str
    number: int
    block: int
    nbytes: int
    format: DType | Scheme
    writable: bool = True
    levels: tuple[int, ...] = ()

    def size(self, shape: tuple[int, ...]) -> int:
        """The bytes of a tensor, whose rows must be whole blocks."""
        length = prod(shape[-1:])
        if length % self.block:
            raise ValueError(
                f"{self.name} needs rows that are a multiple of {self.block} long, not {length:,}"
            )
        return prod(shape) // self.block * self.nbytes


def _plain(name: str, number: int) -> TensorType:
    return TensorType(name, number, 1, dtype(name).bits // 8, dtype(name))


def _named(name: str, number: int, block: int, nbytes: int) -> TensorType:
    return TensorType(name, number, block, nbytes, NAMED[name])


def _two_bits(block: int) -> Scheme:
    return Scheme("uint2", block=block, scale="float16", codebook=(-1, 0, 1, 2))


def _grid(
    name: str,
    number: int,
    nbytes: int,
    block: int,
    levels: tuple[int, ...],
    codebook: list[float],
) -> TensorType:
    """The scales are odd integers. No product has over 24 bits, so the order does not matter."""
    scale = Scheme("uint5", block=256 // block, scale="float16")
    element = "uint3" if len(codebook) == 8 else "uint4"
    scheme = Scheme(element, block=block, scale=scale, codebook=codebook)
    return TensorType(name, number, 256, nbytes, scheme, False, levels)


def _signed(magnitudes: tuple[int, ...], unit: float) -> list[float]:
    """A codebook whose top bit is the sign. Three magnitudes leave a code spare."""
    padded = (*magnitudes, 0) if len(magnitudes) == 3 else magnitudes
    return [sign * magnitude * unit for sign in (1, -1) for magnitude in padded]


_IQ1 = (-1, 0, 1), [-7 / 8, 1 / 8, 9 / 8, 0, -9 / 8, -1 / 8, 7 / 8, 0]
_IQ2 = (8, 25, 43), _signed((8, 25, 43), 1 / 8)
_IQ3_XXS = (4, 12, 20, 28, 36, 44, 52, 62)
_IQ3_S = (1, 3, 5, 7, 9, 11, 13, 15)

TYPES = {
    kind.name: kind
    for kind in (
        _plain("float32", 0),
        _plain("float16", 1),
        _plain("bfloat16", 30),
        _plain("float64", 28),
        _plain("int8", 24),
        _plain("int16", 25),
        _plain("int32", 26),
        _plain("int64", 27),
        _named("q4_0", 2, 32, 18),
        _named("q4_1", 3, 32, 20),
        _named("q5_0", 6, 32, 22),
        _named("q5_1", 7, 32, 24),
        _named("q8_0", 8, 32, 34),
        _named("q2_k", 10, 256, 84),
        _named("q3_k", 11, 256, 110),
        _named("q4_k", 12, 256, 144),
        _named("q5_k", 13, 256, 176),
        _named("q6_k", 14, 256, 210),
        _named("iq4_nl", 20, 32, 18),
        _named("iq4_xs", 23, 256, 136),
        _named("mxfp4", 39, 32, 17),
        # The tensor scale of NVFP4 is another tensor, which a file need not have.
        TensorType("nvfp4", 40, 64, 36, NAMED["nvfp4"].replace(tensor_scale=False)),
        TensorType("q1_0", 41, 128, 18, NAMED["sign"]),
        TensorType("q2_0", 42, 64, 18, _two_bits(64)),
        TensorType("tq1_0", 34, 256, 54, _two_bits(256), writable=False),
        TensorType("tq2_0", 35, 256, 66, _two_bits(256)),
        _grid("iq1_s", 19, 50, 32, *_IQ1),
        _grid("iq1_m", 29, 56, 16, *_IQ1),
        _grid("iq2_xxs", 16, 66, 32, *_IQ2),
        _grid("iq2_xs", 17, 74, 16, *_IQ2),
        _grid("iq2_s", 22, 82, 16, *_IQ2),
        _grid("iq3_xxs", 18, 98, 32, _IQ3_XXS, _signed(_IQ3_XXS, 1 / 4)),
        _grid("iq3_s", 21, 110, 32, _IQ3_S, _signed(_IQ3_S, 1)),
    )
}
NVFP4 = TYPES["nvfp4"]


def _record(format: DType | Scheme) -> DType | Scheme:
    """A scheme less its scale rules, which chose the values but do not help to read them."""
    if isinstance(format, DType):
        return format
    return format.replace(scale=_record(format.scale), scale_rule="floor")


_BY_NUMBER = {kind.number: kind for kind in TYPES.values()}
_BY_RECORD = {_record(kind.format): kind for kind in TYPES.values() if kind.writable}
_ACTIVATIONS = {9: "q8_1", 15: "q8_k"}
_RETIRED = (4, 5, 31, 32, 33, 36, 37, 38)


def type_of(format: DType | Scheme) -> TensorType | None:
    """The type that a format or scheme is written as, bit for bit."""
    record = _record(format)
    if isinstance(record, Scheme) and record.replace(tensor_scale=False) == NVFP4.format:
        return NVFP4
    return _BY_RECORD.get(record)


def writable_type(format: DType | Scheme) -> TensorType:
    if kind := type_of(format):
        return kind
    if names := [kind.name for kind in TYPES.values() if kind.format == format]:
        raise ValueError(
            f"it was decoded from {' or '.join(names)}, which is written only as it was loaded; "
            "quantize it to another type, such as q4_k"
        )
    is_scheme = isinstance(format, Scheme)
    alike = [k for k in TYPES.values() if k.writable and isinstance(k.format, Scheme) == is_scheme]
    raise ValueError(
        f"GGUF has no type for {str(format)[:200]}; it has {', '.join(k.name for k in alike)}"
    )


def numbered_type(number: int) -> TensorType:
    if number in _BY_NUMBER:
        return _BY_NUMBER[number]
    if number in _ACTIVATIONS:
        raise ValueError(f"its type, {_ACTIVATIONS[number]}, is for activations and not for files")
    if number in _RETIRED:
        raise ValueError(f"its type, number {number}, is one that llama.cpp has retired")
    raise ValueError(
        f"its type, number {number}, is unknown; a fork or a newer llama.cpp may have written it"
    )
