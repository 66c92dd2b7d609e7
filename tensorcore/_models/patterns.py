"""Choosing tensors by glob."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from tensorcore._models.text import some_of


def matching(names: Sequence[str], patterns: Iterable[str]) -> set[str]:
    """The names that a pattern matches or equals. A pattern that matches none is a mistake."""
    matched = set()
    for pattern in patterns:
        found = {name for name in names if name == pattern or fnmatchcase(name, pattern)}
        if not found:
            if any(pattern in name for name in names):
                hint = f"a pattern must match a whole name, so try '*{pattern}*'"
            elif nearest := get_close_matches(pattern[:200], names):
                hint = f"nearest: {some_of(nearest)}"
            else:
                hint = f"there are {some_of(names) or 'none'}"
            raise ValueError(f"no tensor matches {pattern!r}; {hint}")
        matched |= found
    return matched
