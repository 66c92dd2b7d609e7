"""Sort keys for a real scalar format's codes, for _csrc/kernels/reduce/extremes.h.

The least key wins. The settings are the fields of `Order` in _csrc/kernels/reduce/table.h.
"""

from typing import NamedTuple

from tensorcore._dtypes.descriptor import DType, format_fields
from tensorcore._dtypes.limits import finfo, iinfo, is_bool, is_float
from tensorcore._dtypes.registry import dtype as as_dtype

_ALL_BITS = -1
_BLANK: dict[str, object] = {
    **dict.fromkeys(("flip", "before", "turn", "mirror", "after", "alike_code"), 0),
    "zeros": {"first": 0, "last": 0},
    "alike": {"first": 1, "last": 0},
}


class CodeOrder(NamedTuple):
    kind: str
    found: DType  # the format in which to read the winning code
    settings: dict[str, object]


def by_value(format: DType, greatest: bool) -> CodeOrder:
    """For min, max, argmin and argmax."""
    if is_float(format):
        return _of_floats(format, greatest, _ALL_BITS)
    lowest = 0 if is_bool(format) else iinfo(format).min % (1 << format.bits)
    return _of_integers(format, greatest, _ALL_BITS, lowest)


def by_magnitude(format: DType, greatest: bool) -> CodeOrder | None:
    """For the norms of order inf and -inf. None unless a magnitude is a code without its sign."""
    if not is_float(format) or finfo(format).specials == "fnuz":
        return None
    return _of_floats(format, greatest, _magnitude_bits(format))


def by_truth(format: DType, greatest: bool) -> CodeOrder | None:
    """For any and all: the winner is 0 where the answer is false. None if no code is zero."""
    if is_float(format) and not format_fields(format)["has_zero"]:
        return None
    keep = _magnitude_bits(format) if is_float(format) else _ALL_BITS
    return _of_integers(as_dtype(f"int{_width(format)}"), greatest, keep, 0)


# By the property that a `ReductionPlan` ranks.
ORDERS = {"value": by_value, "magnitude": by_magnitude, "truth": by_truth}


class _Keys:
    """Keys for codes of up to 16 bits. From best to worst, the codes fall to `valley` and then
    rise from `foot`, `rising` of them. Those past `worst` are NaNs, whose keys wrap to the least.
    """

    def __init__(self, width: int, valley: int, foot: int, rising: int, worst: int) -> None:
        self.width, self.least = width, -(1 << width - 1)
        self.before, self.turn = self.least - foot, self.least + rising - 1
        self.mirror, self.after = ~self.least + valley + self.before, 0
        self.after = ~self.least - self.of(worst)

    @classmethod
    def counting(cls, width: int, lowest: int, highest: int, greatest: bool) -> "_Keys":
        """For codes whose values grow with them."""
        if greatest:
            return cls(width, lowest + 1, lowest, 1, lowest)
        return cls(width, 0, lowest, 1 << width, highest)

    def of(self, code: int) -> int:
        place = _signed(code + self.before, self.width)
        return _signed(
            (self.mirror - place if place > self.turn else place) + self.after, self.width
        )

    def order(self, found: DType, keep: int, ties: dict[str, object]) -> CodeOrder:
        steps = {name: getattr(self, name) for name in ("before", "turn", "mirror", "after")}
        return CodeOrder(f"narrow{self.width}", found, {**_BLANK, **steps, **ties, "keep": keep})


def _of_integers(format: DType, greatest: bool, keep: int, lowest: int) -> CodeOrder:
    """The codes count up from `lowest`, and wrap."""
    if format.bits > 16:
        return _wide("integer", format, keep, lowest ^ (1 << format.bits - 1) ^ -greatest)
    keys = _Keys.counting(_width(format), lowest, lowest - 1, greatest)
    if not is_bool(format):
        return keys.order(format, keep, {})
    first, last = sorted((keys.of(1), keys.of(255)))
    return keys.order(format, keep, {"alike": {"first": first, "last": last}, "alike_code": 1})


def _of_floats(format: DType, greatest: bool, keep: int) -> CodeOrder:
    info, width, sign = finfo(format), _width(format), 1 << format.bits - 1
    if format.bits > 16:
        return _wide("float", format, keep, sign * greatest)
    largest = format_fields(format)["max_code"] + info.has_infinity
    # Such a format's NaN has the code of -0, so it follows the largest positive code.
    fnuz = info.specials == "fnuz"
    if not info.signed:
        keys, best = _Keys.counting(width, 0, largest, greatest), largest * greatest
    elif greatest:
        keys, best = _Keys(width, 0, sign + fnuz, sign - fnuz, sign + largest), largest
    else:
        keys, best = _Keys(width, sign + fnuz, 0, sign + fnuz, largest), sign + largest
    ties: dict[str, object] = {}
    if info.signed and not fnuz:
        first, last = sorted((keys.of(0), keys.of(sign)))
        ties["zeros"] = {"first": first, "last": last}
    if info.has_nan:
        ties["alike"] = {"first": keys.least, "last": keys.of(best) - 1}
        ties["alike_code"] = largest + (1 << info.mantissa_bits - 1 if info.has_infinity else 1)
    return keys.order(format, keep, ties)


def _wide(kind: str, found: DType, keep: int, flip: int) -> CodeOrder:
    settings = {**_BLANK, "keep": keep, "flip": _signed(flip, 64)}
    return CodeOrder(f"{kind}{found.bits}", found, settings)


def _width(format: DType) -> int:
    return 8 if format.bits <= 8 else max(format.bits, 16)


def _signed(bits: int, width: int) -> int:
    half = 1 << width - 1
    return (bits + half) % (2 * half) - half


def _magnitude_bits(format: DType) -> int:
    info = finfo(format)
    return (1 << format.bits - 1) - 1 if info.signed and info.specials != "fnuz" else _ALL_BITS
