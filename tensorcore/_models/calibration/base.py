"""What a conversion asks of any source of data about a model's inputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import tensorcore as tc
from tensorcore._models.plan import Step
from tensorcore._models.targets import Blocks


class Calibration(ABC):
    """`names` has the tensors that it quantizes, and `origin` says with what data."""

    names: frozenset[str]
    origin: str

    @contextmanager
    def prepared(self, shows_progress: bool) -> Iterator[None]:
        """Within this, `quantize` may be called."""
        yield

    @abstractmethod
    def quantize(self, step: Step, saturates: bool) -> tc.QuantizedTensor:
        """The result of a step whose tensor is one of `names`."""


def scheme_of(step: Step) -> tc.Scheme:
    assert isinstance(step.target, Blocks)
    return step.target.scheme


def quantizing(steps: Sequence[Step]) -> list[Step]:
    """The steps that data could improve."""
    return [s for s in steps if isinstance(s.target, Blocks) and s.changes_values and s.tensor.size]
