"""What a kernel is specialised for, as Python values and as C++ text."""

import math
from collections.abc import Callable, Mapping
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tensorcore._dtypes.descriptor import DType, format_fields

KERNELS = Path(__file__).parents[1]

# These four are the enums of shared/format.h.
Kind = IntEnum("Kind", "BOOL INTEGER FLOAT COMPLEX", start=0)
Specials = IntEnum("Specials", "IEEE FN FNUZ FINITE", start=0)
Rounding = IntEnum("Rounding", "NEAREST_EVEN NEAREST_AWAY TOWARD_ZERO UP DOWN STOCHASTIC", start=0)
Overflow = IntEnum("Overflow", "NATIVE SATURATE RAISE", start=0)

_C_TYPES = {
    "int32": "i32",
    "uint32": "u32",
    "int64": "i64",
    "uint64": "u64",
    "float32": "float",
    "float64": "double",
}


class Codec(NamedTuple):
    format: DType
    rounding: Rounding = Rounding.NEAREST_EVEN
    overflow: Overflow = Overflow.NATIVE


class RandomBits(NamedTuple):
    key: int = 0
    first: int = 0
    domain: int = 0


class CastMode(NamedTuple):
    """How a cast rounds, and what it does on overflow."""

    rounding: Rounding = Rounding.NEAREST_EVEN
    overflow: Overflow = Overflow.NATIVE
    random_bits: RandomBits = RandomBits()


class Kernel:
    """The kernel in a family's `<name>.cu`, and the macros that specialise it.

    `static` holds C++ text and integers that the kernel needs as types or sizes. `constants` holds
    formats, numbers, enums and named tuples of them, which it must use only as values: the host
    harness then compiles the kernel once for all of them.
    """

    __slots__ = ("_hash", "constants", "name", "static")

    def __init__(
        self,
        name: str,
        static: Mapping[str, str | int] | None = None,
        constants: Mapping[str, object] | None = None,
    ) -> None:
        self.name = name
        self.static = tuple((static or {}).items())
        self.constants = tuple((constants or {}).items())
        self._hash = hash((name, self.static, self.constants))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Kernel):
            return NotImplemented
        same_code = self.name == other.name and self.static == other.static
        return same_code and self.constants == other.constants

    def __repr__(self) -> str:
        return f"Kernel({self.name!r}, {dict(self.static)}, {dict(self.constants)})"


@cache
def kernel_file(name: str) -> str:
    """The path of a kernel's source, from `KERNELS`."""
    (path,) = KERNELS.glob(f"*/{name}.cu")
    return path.relative_to(KERNELS).as_posix()


def functor_name(name: str) -> str:
    """An operation's, a reducer's or a metric's functor is named as it is, in camel case."""
    return "".join(map(str.capitalize, name.split("_")))


def c_type(format: DType) -> str:
    return _C_TYPES[format.name]


def literal(number: float) -> str:
    if isinstance(number, float):
        if math.isfinite(number):
            return number.hex()
        return '__builtin_nan("")' if math.isnan(number) else "-" * (number < 0) + "__builtin_inf()"
    if isinstance(number, bool):
        return str(number).lower()
    if abs(number) < 2**31:
        return str(number)
    return f"{number}ULL" if number >> 63 > 0 else f"tc::i64({number % 2**64}ULL)"


def expression(value: object, spell: Callable[[float], str] = literal) -> str:
    """A constant in C++. An enum or a named tuple stands for the type of its class's name.

    Only numbers reach the text: a format's name, which a user may have chosen, never does.
    """
    if isinstance(value, DType):
        fields = format_fields(value)
        fields.update(kind=Kind(fields["kind"]), specials=Specials(fields["specials"]))
        return f"Format{{{', '.join(expression(field, spell) for field in fields.values())}}}"
    if isinstance(value, IntEnum):
        return f"{type(value).__name__}({spell(int(value))})"
    if isinstance(value, tuple):
        return f"{type(value).__name__}{{{', '.join(expression(item, spell) for item in value)}}}"
    if isinstance(value, int | float):
        return spell(value)
    raise TypeError(f"a kernel cannot be specialised for {value!r}")


def source_text(kernel: Kernel, define: Callable[[object], str] = expression) -> str:
    """The text that is compiled: the macros, then the kernel's file."""
    lines = [
        f"#define {name} {str(value).lower() if isinstance(value, bool) else value}"
        for name, value in kernel.static
    ]
    lines += [f"#define {name} ({define(value)})" for name, value in kernel.constants]
    return "\n".join(["#include <prelude.h>", *lines, f'#include "{kernel_file(kernel.name)}"', ""])
