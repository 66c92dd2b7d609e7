"""Trying every target on every tensor, one slab at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import isfinite, nan
from time import perf_counter

import tensorcore as tc
from tensorcore._cli.accuracy import Accuracy, Reference
from tensorcore._cli.sources import Source, slab_keys
from tensorcore._cli.targets import Target


@dataclass
class Trial:
    """What one target did to the data."""

    target: Target
    values: int
    nbytes: int
    seconds: float = 0.0
    accuracy: Accuracy = field(default_factory=Accuracy)

    @property
    def bits_per_value(self) -> float:
        return 8 * self.nbytes / self.values if self.values else nan

    @property
    def values_per_second(self) -> float:
        return self.values / self.seconds if self.seconds else nan

    @property
    def cost(self) -> tuple[int, float]:
        return self.nbytes, self.accuracy.relative_error


class Comparison:
    def __init__(self, sources: Sequence[Source], targets: Sequence[Target]) -> None:
        self.sources = sources
        self.values = sum(source.size for source in sources)
        self.nbytes = sum(source.nbytes for source in sources)
        self.nans = self.infinities = 0
        self.trials = [
            Trial(target, self.values, sum(target.layout(s.shape).nbytes for s in sources))
            for target in targets
        ]

    def measure(self, advance: Callable[[int], None]) -> None:
        for source in self.sources:
            self._measure_tensor(source, advance)

    def largest_first(self) -> list[Trial]:
        return sorted(self.trials, key=lambda trial: (-trial.nbytes, trial.accuracy.relative_error))

    def is_unbeaten(self, trial: Trial) -> bool:
        """Whether every other target is larger, or less accurate, or the same in both."""
        size, error = trial.cost
        rivals = (other.cost for other in self.trials if other.cost != trial.cost)
        return isfinite(error) and not any(s <= size and e <= error for s, e in rivals)

    def _measure_tensor(self, source: Source, advance: Callable[[int], None]) -> None:
        for _, slab in source.slabs(source.read(), slab_keys(source.shape)):
            reference = Reference(slab)
            self.nans += reference.nans
            self.infinities += reference.infinities
            if reference.excluded is not None:
                finite = tc.asarray(reference.values).reshape(slab.shape)
                slab = finite.astype(slab.dtype)
            for trial in self.trials:
                start = perf_counter()
                encoded = trial.target.encode(slab)
                trial.seconds += perf_counter() - start
                trial.accuracy += reference.accuracy_of(encoded, trial.target.fitting)
            advance(slab.size)
