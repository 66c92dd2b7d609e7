"""One option for each item, for the least total cost within a size."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple


class Option(NamedTuple):
    nbytes: int
    cost: float


def choose(items: Sequence[Sequence[Option]], room: float) -> list[int]:
    """An index into each item's options. The smallest options must fit together.

    Greedy steps are near the best while each is small. An embedding can be a third of a model, so
    each option of the largest item is tried in turn.
    """
    smallest = [min(options).nbytes for options in items]
    largest = max(range(len(items)), key=smallest.__getitem__)
    outcomes = []
    for index, option in enumerate(items[largest]):
        if sum(smallest) - smallest[largest] + option.nbytes <= room:
            picks = _greedy([*items[:largest], [option], *items[largest + 1 :]], room)
            picks[largest] = index
            chosen = [options[pick] for options, pick in zip(items, picks, strict=True)]
            outcomes.append((sum(o.cost for o in chosen), sum(o.nbytes for o in chosen), picks))
    return min(outcomes)[2]


def _greedy(items: Sequence[Sequence[Option]], room: float) -> list[int]:
    """From the smallest options, always takes the step that saves the most for each byte."""
    picks = [options.index(min(options)) for options in items]
    room -= sum(min(options).nbytes for options in items)
    steps: list[tuple[float, int, int, int, int]] = []

    def offer(item: int) -> None:
        now = items[item][picks[item]]
        for index, option in enumerate(items[item]):
            if option.cost < now.cost and (growth := option.nbytes - now.nbytes) > 0:
                heappush(
                    steps, ((option.cost - now.cost) / growth, growth, item, picks[item], index)
                )

    for item in range(len(items)):
        offer(item)
    while steps:
        _, growth, item, start, index = heappop(steps)
        if picks[item] == start and growth <= room:
            picks[item], room = index, room - growth
            offer(item)
    return picks
