"""The float formats that users define."""

import os
import re
import threading
from functools import cache
from itertools import chain, count
from operator import index

import numpy

from tensorcore._dtypes import registry, spellings
from tensorcore._dtypes.catalog import FloatDefinition
from tensorcore._dtypes.descriptor import SPECIALS, DType

# Every value lies within 2 to the plus or minus this, so float64 holds the product of any two.
MAX_EXPONENT = 500

_registering = threading.RLock()
# A child forked while another thread held the lock would wait for it for ever.
os.register_at_fork(
    before=_registering.acquire,
    after_in_parent=_registering.release,
    after_in_child=_registering.release,
)


def register_float(
    name: str,
    *,
    exponent_bits: int,
    mantissa_bits: int,
    bias: int | None = None,
    specials: str = "ieee",
    signed: bool = True,
) -> DType:
    """Defines a float format of up to 16 bits, which then works wherever a built-in one does.

    `bias` defaults to IEEE's. `specials` is "ieee" (infinities and NaNs), "fn" (all ones is NaN),
    "fnuz" (NaN in place of -0) or "finite". Repeating a definition returns the same dtype.
    """
    definition = _checked_definition(exponent_bits, mantissa_bits, bias, specials, signed)
    _check_characters(name)
    if _reads_as_built_in(name):
        raise ValueError(f"{name!r} reads as the name of a built-in format, or of one with lanes")
    if name.lower() in spellings.SCHEME_NAMES:
        raise ValueError(f"{name!r} is the name of a built-in scheme")
    format = _find_or_add(name, definition)
    if format._definition != definition:
        raise ValueError(f"{name!r} is already registered as {format._definition}")
    return format


def restore_float(
    name: str, exponent_bits: int, mantissa_bits: int, bias: int, specials: str, signed: bool
) -> DType:
    """A stored format. If its name now means something else, it gets a numbered one."""
    definition = _checked_definition(exponent_bits, mantissa_bits, bias, specials, signed)
    _check_characters(name)
    return _restored(name, definition)


# Finding a free name can take thousands of steps, and a file may ask for each of its tensors.
@cache
def _restored(name: str, definition: FloatDefinition) -> DType:
    names = chain([name], (f"{name[:56]}_{number}" for number in count(2)))
    formats = (_find_or_add(name, definition) for name in names if not _reads_as_built_in(name))
    return next(format for format in formats if format._definition == definition)


def _find_or_add(name: str, definition: FloatDefinition) -> DType:
    with _registering:
        return registry.find(str(name)) or registry.add_float(str(name), definition)


def _check_characters(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a format's name is a string, not {type(name).__name__}")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise ValueError(
            f"a format's name is a letter and up to 63 letters, digits or '_', not {name[:80]!r}"
        )


def _reads_as_built_in(name: str) -> bool:
    found = registry.find(str(name))
    if found is not None:
        return found.code < registry.FIRST_REGISTERED_CODE
    return name.lower() in spellings.AMBIGUOUS or spellings.split_lanes(name.lower()) is not None


def _checked_definition(
    exponent_bits: int, mantissa_bits: int, bias: int | None, specials: str, signed: bool
) -> FloatDefinition:
    exponent_bits, mantissa_bits = index(exponent_bits), index(mantissa_bits)
    if not isinstance(signed, bool | numpy.bool):
        raise TypeError(f"signed is True or False, not {signed!r}")
    signed = bool(signed)
    if not 1 <= exponent_bits <= 8:
        raise ValueError(f"exponent_bits must be 1 to 8, not {exponent_bits}")
    if not 0 <= mantissa_bits <= 16 - signed - exponent_bits:
        raise ValueError(
            f"mantissa_bits must be 0 to {16 - signed - exponent_bits}, not {mantissa_bits}: "
            "a registered float has at most 16 bits"
        )
    specials = specials.lower() if isinstance(specials, str) else specials
    if specials not in SPECIALS:
        raise ValueError(f"specials must be one of {SPECIALS}, not {specials!r}")
    if specials == "ieee" and mantissa_bits == 0:
        raise ValueError('specials="ieee" needs a mantissa bit, to tell NaN from infinity')
    if specials == "fnuz" and not signed:
        raise ValueError('specials="fnuz" needs a sign, since its NaN is the code of -0')
    if specials == "fn" and exponent_bits + mantissa_bits == 1:
        raise ValueError("that format would hold only zero and NaN")
    bias = (1 << exponent_bits - 1) - 1 if bias is None else index(bias)
    lowest, highest = (1 << exponent_bits) - MAX_EXPONENT, MAX_EXPONENT + 1 - mantissa_bits
    if not lowest <= bias <= highest:
        raise ValueError(f"with these fields, bias must be {lowest} to {highest}, not {bias}")
    return FloatDefinition(exponent_bits, mantissa_bits, bias, str(specials), signed)
