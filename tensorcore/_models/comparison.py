"""Scoring each target's plan, one chunk at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import inf, isfinite, nan
from pathlib import Path
from timeit import repeat

from tensorcore._io.file_errors import quoted
from tensorcore._io.layouts import QuantizedLayout
from tensorcore._models import text
from tensorcore._models.accuracy import Accuracy, Reference, mean_relative_error, total
from tensorcore._models.chunks import read_chunks, read_values
from tensorcore._models.encoding import chunk_encoder, without_specials
from tensorcore._models.evaluation.results import Baseline, Quality
from tensorcore._models.objections import objection
from tensorcore._models.plan import Planner, Step
from tensorcore._models.recall import NeighbourTest, Retrieval
from tensorcore._models.roles import ModelTensor, Role
from tensorcore._models.targets import Blocks, Target

TIMINGS = 8


@dataclass(eq=False)
class Trial:
    """What one target did. `nbytes` counts every tensor, and the rest those that take the target.

    `refusal` is why `convert` would stop, if it would.
    """

    target: Target
    layout: str
    steps: list[Step]
    accuracies: dict[str, Accuracy] = field(default_factory=dict)
    values_per_second: float = nan
    retrieval: Retrieval | None = None
    quality: Quality | None = None
    refusal: str | None = None

    @cached_property
    def scored(self) -> list[Step]:
        return [step for step in self.steps if self.target in (step.target, step.wanted)]

    @cached_property
    def nbytes(self) -> int:
        return sum(step.nbytes for step in self.steps)

    @cached_property
    def bits_per_value(self) -> float:
        values = sum(step.tensor.size for step in self.scored)
        return 8 * sum(step.nbytes for step in self.scored) / values if values else nan

    @cached_property
    def accuracy(self) -> Accuracy:
        return total(self.accuracies[step.tensor.name] for step in self.scored)

    @cached_property
    def relative_error(self) -> float:
        return mean_relative_error(self.accuracies[step.tensor.name] for step in self.scored)


class Comparison:
    """Where there is no weight to score, or for a search, every float `is_forced` to the target."""

    def __init__(
        self,
        tensors: Sequence[ModelTensor],
        plans: Mapping[Target, Planner],
        overflow: str | None,
        is_search: bool = False,
        path: Path | None = None,
    ) -> None:
        self.tensors, self._overflow, self.path = tensors, overflow, path
        self.floats = [tensor for tensor in tensors if tensor.role is not Role.NOT_FLOAT]
        self.values = sum(tensor.size for tensor in self.floats)
        self.nbytes = sum(tensor.stored.nbytes for tensor in tensors)
        self.nans = self.infinities = 0
        self.neighbours: NeighbourTest | None = None
        self.baseline: Baseline | None = None
        self.has_weights = any(any(map(each.is_weight, tensors)) for each in plans.values())
        is_forced = is_search or not self.has_weights
        self.trials = [
            Trial(target, planner.layout, [planner.step(t, target, is_forced) for t in tensors])
            for target, planner in plans.items()
        ]

    def measure(self, advance: Callable[[int], None]) -> None:
        for number, tensor in enumerate(self.tensors):
            steps = [trial.steps[number] for trial in self.trials]
            # Several plans give an embedding the same format, which is then measured once.
            distinct = {step.target: step for step in steps if step.target is not None}
            if not distinct and tensor.role in (Role.NOT_FLOAT, Role.FOREIGN, Role.BUFFER):
                advance(tensor.size if tensor.role is not Role.NOT_FLOAT else 0)
                continue
            accuracies = self._measure_tensor(tensor, distinct, advance)
            for trial, step in zip(self.trials, steps, strict=True):
                if step.target is not None:
                    trial.accuracies[tensor.name] = accuracy = accuracies[step.target]
                    if trial.refusal is None and (why := objection(step, accuracy, self._overflow)):
                        trial.refusal = f"tensor {quoted(tensor.name)}: {why}"
        for trial in self.trials:
            if any(step.tensor.size for step in trial.scored):
                trial.values_per_second = _speed(trial)

    def search(self, neighbours: NeighbourTest, advance: Callable[[int], None]) -> None:
        self.neighbours = neighbours
        for trial in self.trials:
            trial.retrieval = neighbours.measure(trial.target)
            advance(1)

    def largest_first(self) -> list[Trial]:
        return sorted(
            self.trials, key=lambda trial: (text.rounded_size(trial.nbytes), -trial.relative_error)
        )[::-1]

    def ranked(self) -> list[Trial]:
        """By KL divergence if the model was run, and else from the largest."""
        return sorted(self.largest_first(), key=lambda each: each.quality.kl if each.quality else 0)

    def is_unbeaten(self, trial: Trial, by_recall: bool = False) -> bool:
        """Whether no other target is as good in size, bits and error, and better in one."""
        cost = _cost(trial, by_recall)
        rivals = {_cost(other, by_recall) for other in self.trials} - {cost}
        size, bits, error = cost
        beaten = any(s <= size and b <= bits and e <= error for s, b, e in rivals)
        return isfinite(error) and isfinite(bits) and not beaten

    def _measure_tensor(
        self, tensor: ModelTensor, steps: dict[Target, Step], advance: Callable[[int], None]
    ) -> dict[Target, Accuracy]:
        values = read_values(tensor.stored, tensor.blocked_shape)
        accuracies = {target: Accuracy() for target in steps}
        encoders = {
            target: chunk_encoder(tensor, target, values)
            for target, step in steps.items()
            if step.changes_values
        }
        # Tiles need taller chunks, and so a pass of their own.
        for rows in {1} | {target.tile_rows for target in steps}:
            for key, chunk in read_chunks(tensor.stored, values, tensor.axis, rows):
                reference = Reference(chunk)
                finite = chunk if reference.excluded is None else without_specials(chunk)
                for target in (target for target in steps if target.tile_rows == rows):
                    found = reference.exact
                    if target in encoders:
                        given = finite if isinstance(target, Blocks) else chunk
                        found = reference.accuracy_of(encoders[target](key, given), target.fitting)
                    accuracies[target] += found
                if rows == 1:
                    self.nans += reference.nans
                    self.infinities += reference.infinities
                    advance(chunk.size)
        return accuracies


def _cost(trial: Trial, by_recall: bool) -> tuple[tuple[int, float], float, float]:
    """Size, bits and error, rounded as a table shows them, so that its stars can be checked."""
    error = inf if trial.refusal else float(f"{trial.relative_error:.3g}")
    if trial.quality is not None and not trial.refusal:
        error = float(f"{trial.quality.kl:.3g}")
    if by_recall and trial.retrieval is not None:
        error = 1 - round(trial.retrieval.recall, 3) if trial.retrieval.recall else inf
    return text.rounded_size(trial.nbytes), float(f"{trial.bits_per_value:.3g}"), error


def _speed(trial: Trial) -> float:
    """Apart from the accuracy, whose work empties the caches and lets the threads sleep."""
    step = max(trial.scored, key=lambda step: step.tensor.size)
    tensor, target = step.tensor, step.target or trial.target
    values = read_values(tensor.stored, tensor.blocked_shape)
    _, chunk = next(read_chunks(tensor.stored, values))
    chunk = chunk if chunk.ndim else chunk.reshape(1)
    if isinstance(tensor.stored.layout, QuantizedLayout):
        chunk = chunk.astype("float32")
    seconds = min(repeat(partial(target.encode, chunk), number=1, repeat=TIMINGS))
    return chunk.size / seconds
