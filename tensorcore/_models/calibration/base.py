"""What a conversion asks of any source of data about a model's inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorcore as tc
from tensorcore._io.protocols import StoredTensor
from tensorcore._models.plan import Step
from tensorcore._models.targets import Blocks

_SLAB_VALUES, _SLAB_ROWS = 1 << 19, 384


class Calibration(ABC):
    """`names` has the tensors that it quantizes, and `origin` says with what data.

    `gains` names the norms that it rescales.
    """

    names: frozenset[str]
    origin: str
    gains: frozenset[str] = frozenset()

    @contextmanager
    def prepared(self, shows_progress: bool) -> Iterator[None]:
        """Within this, `quantize` may be called."""
        yield

    def rescaled(self, step: Step) -> Step:
        """The step, with the values that its result is to stand for."""
        return step

    @abstractmethod
    def quantize(self, step: Step, saturates: bool) -> tc.QuantizedTensor:
        """The result of a step whose tensor is one of `names`."""


def scheme_of(step: Step) -> tc.Scheme:
    assert isinstance(step.target, Blocks)
    return step.target.scheme


def is_divisible(scheme: tc.Scheme) -> bool:
    """Whether parts of a tensor can be quantized apart."""
    return scheme.tensor_scale is not True and scheme.block != "tensor"


def in_slabs(
    stored: StoredTensor,
    values: Any,
    scheme: tc.Scheme,
    axis: int,
    quantize: Callable[[Any, int], tc.QuantizedTensor],
) -> tc.QuantizedTensor:
    """Bounds the copies that quantizing makes. A slab is some rows, or one matrix of a stack.

    `quantize` takes a slab of `values`, and the index at which it starts.
    """
    if values.ndim < 2 or not is_divisible(scheme):
        return quantize(values, 0)
    across, step = int(axis == 0), 1
    if values.ndim == 2:
        step = max(_SLAB_VALUES // values.shape[axis], _SLAB_ROWS)
        step += -step % scheme.block_rows
    slabs = []
    for start in range(0, values.shape[across], step):
        slabs.append(quantize(values[(*[slice(None)] * across, slice(start, start + step))], start))
        stored.release()
    if len(slabs) == 1:
        return slabs[0]
    # The blocks that the allocator kept from the slabs' work would add to the peak.
    tc.empty_cache()
    return tc.QuantizedTensor.concat(slabs, across)


def quantizing(steps: Sequence[Step]) -> list[Step]:
    """The steps that data could improve."""
    return [s for s in steps if isinstance(s.target, Blocks) and s.changes_values and s.tensor.size]
