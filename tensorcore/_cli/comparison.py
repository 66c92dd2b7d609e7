"""Trying every target on every tensor, one slab at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf, isfinite, lcm, nan
from timeit import repeat
from typing import Any

import tensorcore as tc
from tensorcore._cli.accuracy import Accuracy, Reference, largest_finite
from tensorcore._cli.recall import NeighbourTest, Retrieval
from tensorcore._cli.sources import Key, Source, fits_one_slab, slab_keys
from tensorcore._cli.targets import Blocks, Cast, Target
from tensorcore._ops.blocks.block_recipes import derived_tensor_scale
from tensorcore._ops.exporting import native_dtype

TIMINGS = 8


@dataclass
class Trial:
    """What one target did to the data."""

    target: Target
    values: int
    nbytes: int
    values_per_second: float = nan
    accuracy: Accuracy = field(default_factory=Accuracy)
    retrieval: Retrieval | None = None

    @property
    def bits_per_value(self) -> float:
        return 8 * self.nbytes / self.values if self.values else nan

    def cost(self, by_recall: bool) -> tuple[int, float]:
        if by_recall and self.retrieval is not None:
            return self.nbytes, 1 - self.retrieval.recall if self.retrieval.recall else inf
        return self.nbytes, self.accuracy.relative_error


class Comparison:
    def __init__(self, sources: Sequence[Source], targets: Sequence[Target]) -> None:
        self.sources = sources
        self.values = sum(source.size for source in sources)
        self.nbytes = sum(source.nbytes for source in sources)
        self.nans = self.infinities = 0
        self.neighbours: NeighbourTest | None = None
        blocks = [target.scheme.block for target in targets if isinstance(target, Blocks)]
        self._unit = lcm(*(block for block in blocks if isinstance(block, int)))
        self.trials = [
            Trial(target, self.values, sum(target.layout(s.shape).nbytes for s in sources))
            for target in targets
        ]

    def measure(self, advance: Callable[[int], None]) -> None:
        for source in self.sources:
            self._measure_tensor(source, advance)
        if self.values:
            self._measure_speeds(max(self.sources, key=lambda source: source.size))

    def search(self, neighbours: NeighbourTest, advance: Callable[[int], None]) -> None:
        self.neighbours = neighbours
        for trial in self.trials:
            trial.retrieval = neighbours.measure(trial.target)
            advance(1)

    def largest_first(self) -> list[Trial]:
        return sorted(self.trials, key=lambda trial: (-trial.nbytes, trial.accuracy.relative_error))

    def is_unbeaten(self, trial: Trial, by_recall: bool = False) -> bool:
        """Whether every other target is larger, or less accurate, or the same in both."""
        size, error = trial.cost(by_recall)
        rivals = {other.cost(by_recall) for other in self.trials} - {(size, error)}
        return isfinite(error) and not any(s <= size and e <= error for s, e in rivals)

    def _measure_tensor(self, source: Source, advance: Callable[[int], None]) -> None:
        values = source.values()
        encoders = [_encoder(trial.target, source, values) for trial in self.trials]
        for key, slab in source.slabs(values, slab_keys(source.shape, self._unit)):
            reference = Reference(slab)
            self.nans += reference.nans
            self.infinities += reference.infinities
            if reference.excluded is not None:
                slab = _without_specials(slab)
            for trial, encode in zip(self.trials, encoders, strict=True):
                trial.accuracy += reference.accuracy_of(encode(key, slab), trial.target.fitting)
            advance(slab.size)

    def _measure_speeds(self, source: Source) -> None:
        """Apart from the accuracy, whose work empties the caches and lets the threads sleep."""
        _, slab = next(source.slabs(source.values(), slab_keys(source.shape, self._unit)))
        slab = slab if slab.ndim else slab.reshape(1)
        for trial in self.trials:
            seconds = min(repeat(partial(trial.target.encode, slab), number=1, repeat=TIMINGS))
            trial.values_per_second = slab.size / seconds


def _without_specials(values: tc.Tensor) -> Any:
    """NaN would take the finite values of its block with it."""
    return tc.where(tc.isfinite(values), values.astype(native_dtype(values.dtype), copy=False), 0.0)


def _encoder(target: Target, source: Source, values: Any) -> Callable[[Key, tc.Tensor], Any]:
    """A function that gives for a slab just what converting the whole tensor would."""
    if isinstance(target, Cast):
        return lambda key, slab: target.encode(slab)
    scheme = target.scheme
    if not fits_one_slab(source.size):
        if scheme.block == "tensor" or (
            scheme.block == "row" and not fits_one_slab(source.shape[-1])
        ):
            # A block outgrows a slab, so the tensor is held whole, in its packed form.
            whole = tc.asarray(values)
            if not (isfinite(tc.min(whole)) and isfinite(tc.max(whole))):
                whole = _without_specials(whole)
            quantized = tc.quantize(whole, scheme)
            return lambda key, slab: quantized[key]
        if scheme.tensor_scale is True:
            slabs = source.slabs(values, slab_keys(source.shape))
            largest = max(largest_finite(slab) for _, slab in slabs)
            scheme = scheme.replace(tensor_scale=derived_tensor_scale(scheme, largest))
    return lambda key, slab: tc.quantize(slab if slab.ndim else slab.reshape(1), scheme)
