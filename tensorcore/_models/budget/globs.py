"""A few globs that give many tensors their formats."""

import re
from collections.abc import Callable, Mapping, Sequence
from glob import escape

_LAYER_NUMBER = re.compile(r"(.*?)(?<![^./])(\d+)((?![^./]).*)", re.DOTALL)


def as_globs(
    formats: Mapping[str, str], matching: Callable[[Sequence[str]], set[str]]
) -> list[tuple[str, str]]:
    """Pairs for `--set`, in which the last to match wins. They reach no tensor but these."""
    pairs = []
    # The tensors whose names differ only in their first number, by format.
    families: dict[tuple[str, str], dict[str, list[str]]] = {}
    for name, format in formats.items():
        if found := _LAYER_NUMBER.fullmatch(name):
            families.setdefault((found[1], found[3]), {}).setdefault(format, []).append(found[2])
        else:
            pairs.append((escape(name), format))
    for (start, end), family in families.items():
        names = {start + number + end for numbers in family.values() for number in numbers}
        start, end = escape(start), escape(end)
        if len(names) > 1 and matching([f"{start}*{end}"]) == names:
            commonest = max(family, key=lambda format: len(family[format]))
            pairs.append((f"{start}*{end}", commonest))
            del family[commonest]
        for format, numbers in family.items():
            pairs += [(start + part + end, format) for part in _number_globs(numbers)]
    return pairs


def _number_globs(numbers: Sequence[str]) -> list[str]:
    """3, 12 and 17 become "3" and "1[27]"."""
    tens: dict[str, str] = {}
    for number in sorted(numbers, key=int):
        tens[number[:-1]] = tens.get(number[:-1], "") + number[-1]
    return [lead + (last if len(last) == 1 else f"[{last}]") for lead, last in tens.items()]
