"""Figures and names as text."""

from collections.abc import Sequence
from math import isfinite


def printable(text: object) -> str:
    """The text with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def shortened(name: str, width: int) -> str:
    """A printable name of at most this length. Tensor names differ at both ends."""
    name = printable(name)
    head = (width - 3) // 2
    return name if len(name) <= width else f"{name[:head]}...{name[head + 3 - width :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], shown: int = 3) -> str:
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(shortened(name, 60) for name in names[:shown]) + rest


def rounded_size(nbytes: float) -> tuple[int, float]:
    """The power of 1,000 and the figure that `size` shows."""
    power = 0
    while nbytes >= 999.95 and power < 4:
        power, nbytes = power + 1, nbytes / 1000
    return power, round(nbytes, 1)


def size(nbytes: float) -> str:
    power, amount = rounded_size(nbytes)
    return f"{amount:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def figure(value: float) -> str:
    """Three significant digits."""
    if value == 0 or not isfinite(value):
        return f"{value:g}"
    return f"{value:#.3g}".removesuffix(".")


def percent(share: float) -> str:
    if share == 0 or not isfinite(share):
        return figure(share)
    return f"{100 * share:.1e}%" if share < 1e-6 else f"{figure(100 * share)}%"
