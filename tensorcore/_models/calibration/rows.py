"""Error feedback between a weight's rows, by the second moments of the gradient at its outputs.

Only the products of queries and keys matter, so one row's error can cancel another's in the same
head. So can those of the last block's rows, which only the output head reads.
"""

from collections.abc import Callable
from typing import Any

import tensorcore as tc
from tensorcore._models.runner import as_torch, torch

# Rows are quantized in this many turns, each of which makes up for the errors of those before.
_TURNS = 8
# As shares of the diagonal: for any sample, and more for one with as many tokens as rows.
_LEAST_DAMPING, _NOISE_DAMPING = 0.3, 3.0
# Feedback also widens the values. It must promise to leave under this share of the error.
_WORTHWHILE = 0.85


class GradientMoments:
    """Within each group of `size` consecutive rows, such as an attention head."""

    def __init__(self, rows: int, size: int) -> None:
        self._sums, self._tokens = torch.zeros(rows // size, size, size, dtype=torch.float32), 0

    def add(self, gradient: torch.Tensor) -> None:
        """Of one sequence. The first token is left out, as an attention sink."""
        groups = gradient.reshape(-1, *self._sums.shape[:2])[1:].transpose(0, 1)
        self._sums.baddbmm_(groups.mT, groups)
        self._tokens += groups.shape[1]

    def multiply(self, scales: torch.Tensor) -> None:
        """As if each row's gradients had been multiplied by its scale."""
        groups = scales.view(self._sums.shape[:2])
        self._sums *= groups[:, :, None] * groups[:, None]

    def quantize(
        self, weight: torch.Tensor, quantize: Callable[[Any], tc.QuantizedTensor]
    ) -> tc.QuantizedTensor | None:
        """A weight with a row for each output, or None if feedback would gain little."""
        count, size, _ = self._sums.shape
        diagonal = self._sums.diagonal(0, 1, 2)
        if not (diagonal.isfinite().all() and diagonal.any()):
            return None
        sums = self._sums / diagonal.max()
        diagonal = sums.diagonal(0, 1, 2)
        damping = _LEAST_DAMPING + _NOISE_DAMPING * size / self._tokens
        diagonal += damping * diagonal + 0.01 * diagonal.mean(1, keepdim=True) + 2.0**-40
        # A row's error is in proportion to its values. The costliest rows go first.
        squares = weight.norm(dim=1).square().view(count, size)
        order, groups = (diagonal * squares).argsort(1, True), torch.arange(count)[:, None]
        sums = sums[groups[..., None], order[..., None], order[:, None]]
        # root is lower triangular, and root.T @ root is the sums.
        root = torch.linalg.cholesky(sums.flip(1, 2)).flip(1, 2).mT
        left = root.diagonal(0, 1, 2).square() * squares[groups, order]
        if not left.sum() < _WORTHWHILE * (diagonal * squares).sum():
            return None
        rows, parts = order + size * groups, []
        errors, step = weight[rows], -(-size // _TURNS)
        turns = [slice(start, start + step) for start in range(0, size, step)]
        for turn in turns:
            carried = root[:, turn, : turn.start] @ errors[:, : turn.start]
            carried = torch.linalg.solve_triangular(root[:, turn, turn], carried, upper=False)
            parts.append(quantize((errors[:, turn] + carried).flatten(0, 1).numpy()))
            errors[:, turn] -= as_torch(parts[-1]).view(carried.shape)
        places = torch.cat([rows[:, turn].flatten() for turn in turns]).argsort()
        return tc.QuantizedTensor.concat(parts).take(places.numpy(), 0)
