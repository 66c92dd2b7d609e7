"""How a format's codes map to sort keys: unsigned integers that are ordered as the values are."""

from functools import cache
from typing import NamedTuple

from tensorcore._dtypes.descriptor import DType, format_fields
from tensorcore._dtypes.limits import finfo, is_float


class KeyLayout(NamedTuple):
    """As in _csrc/shared/key_layout.h. By default a code is its own key."""

    is_float: bool = False
    sign_is_nan: bool = False
    sign: int = 0
    largest: int = 0
    zero_key: int = 0
    nan_key: int = 2**64 - 1
    flip: int = 0


@cache
def key_layout(format: DType, descending: bool) -> KeyLayout:
    fields, specials = format_fields(format), finfo(format).specials if is_float(format) else None
    sign, nan = fields["is_signed"] << format.bits - 1, (1 << format.bits) - 1
    largest, flip = fields["max_code"] + (specials == "ieee"), nan if descending else 0
    return KeyLayout(bool(specials), specials == "fnuz", sign, largest, max(sign - 1, 0), nan, flip)


@cache
def shared_keys(format: DType, descending: bool) -> tuple[int, ...]:
    """The keys that may stand for more than one code: those of zero, and of NaN if there is one."""
    layout = key_layout(format, descending)
    keys = layout.zero_key ^ layout.flip, layout.nan_key ^ layout.flip
    return keys[: 1 + finfo(format).has_nan] if layout.is_float else ()
