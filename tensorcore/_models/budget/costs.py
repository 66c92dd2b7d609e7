"""What each format would cost a tensor, from a sample of its rows."""

from collections.abc import Iterable
from math import inf, isfinite

import numpy

from tensorcore._models.accuracy import widened
from tensorcore._models.encoding import without_specials
from tensorcore._models.evaluation.results import Sensitivity
from tensorcore._models.evaluation.samples import read_rows
from tensorcore._models.roles import ModelTensor
from tensorcore._models.targets import Target

_DRAWS = 128


def costs_of(
    tensor: ModelTensor, targets: Iterable[Target], sensitivity: Sensitivity | None
) -> list[float]:
    """The KL divergence that each would add; with no sensitivity, its relative error squared."""
    length = tensor.blocked_shape[tensor.axis]
    rows, columns, _ = sensitivity or Sensitivity(
        numpy.ones(tensor.size // length), numpy.ones(length)
    )
    if not rows.any():
        return [0.0 for _ in targets]
    # Rows are drawn in proportion to their sensitivity, so each draw has the same weight.
    marks = (numpy.arange(_DRAWS) + 0.5) / _DRAWS * rows.sum()
    drawn, counts = numpy.unique(numpy.searchsorted(rows.cumsum(), marks), return_counts=True)
    sample = without_specials(read_rows(tensor, drawn))
    exact = widened(sample).reshape(-1, length)

    def weighted(errors: numpy.ndarray) -> float:
        return float(numpy.einsum("i,ij,ij,j", counts / _DRAWS, errors, errors, columns))

    unit = 2 if sensitivity else weighted(exact) or 1
    costs = [
        weighted(widened(target.encode(sample)).reshape(exact.shape) - exact) / unit
        for target in targets
    ]
    return [cost if isfinite(cost) else inf for cost in costs]
