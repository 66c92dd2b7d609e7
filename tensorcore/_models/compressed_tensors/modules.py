"""Naming layers in a config so that transformers finds them, under whichever class loads them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import tensorcore as tc


def patterns(schemes: Mapping[str, tc.Scheme | None]) -> dict[str, tc.Scheme]:
    """For each quantized module, the shortest ending that no module in another format has.

    transformers adds, drops and renames the start of a checkpoint's names. Where a whole name no
    longer matches, it gives the layer random weights.
    """
    found: dict[str, set[tc.Scheme | None]] = defaultdict(set)
    for module, scheme in schemes.items():
        for ending in _endings(module):
            found[ending].add(scheme)
    named = {}
    for module, scheme in schemes.items():
        if scheme is not None:
            own = [ending for ending in _endings(module) if len(found[ending]) == 1]
            named[rf"re:(.*\.)?{re.escape(own[0])}$" if own else module] = scheme
    return named


def _endings(module: str) -> Iterator[str]:
    """Shortest first. One word, such as "dense", could also name a head that a user adds."""
    words = module.split(".")
    for start in reversed(range(max(len(words) - 1, 1))):
        if not words[start].isdecimal():
            yield ".".join(words[start:])
