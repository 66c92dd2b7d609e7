"""From the second moments of a layer's inputs to the shares in which columns pass on errors."""

from math import inf, sqrt
from numbers import Integral
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from tensorcore._backend.plans.feedback import LONGEST_PANEL
from tensorcore._core.array import Array
from tensorcore._dtypes.limits import finfo, is_complex, is_float
from tensorcore._ops.cast.convert import cast_into, converted, copied, reshape
from tensorcore._ops.cast.transfers import moved, on_host
from tensorcore._ops.delegate import delegate
from tensorcore._ops.devices import allocate_shaped
from tensorcore._ops.elementwise.functions import isfinite
from tensorcore._ops.exchange.importing import as_array
from tensorcore._ops.indexing.gather_scatter import gather
from tensorcore._ops.matmul.functions import matmul
from tensorcore._ops.reduce import functions as reductions
from tensorcore._quant.ranges import FLOAT32, FLOAT64, compute_type

# As shares of the diagonal: for any sample, and more for one with as many rows as columns.
LEAST_DAMPING, NOISE_DAMPING = 0.01, 3.0
# As a share of the diagonal that was not sampled, this outweighs float32's rounding.
ROUNDING_DAMPING = 0.001
# Under a largest second moment of 1, this keeps the weighted squares within float32.
LEAST_MOMENT = 2.0**-40
# A few columns may depend on the others in a sample of any size, as after a layer norm.
FULL_RANK = 0.9
# Whole matrices are worked on this many rows at a time, so that they are not copied.
STRIP = 128


class Factor(NamedTuple):
    """The damped covariance as L.T @ diag(costs) @ L, with its columns in `order`.

    L is unit lower triangular. `shares` has L below its diagonal, and the costs on it. `panels` has
    its diagonal blocks, and `importance` has the costs in the columns' own order.
    """

    order: NDArray[numpy.intp]
    shares: Any
    panels: list[Any]
    importance: NDArray[numpy.float64]


class Covariance:
    """A checked covariance, on the device of `like`. Layers with one input can share it.

    `matrix` is float32, symmetric, and scaled so that its largest entry is at most 1. If terms were
    added to the sample's own moments, `sampled` is the diagonal without them. They are no noise.
    If it `is_guarded`, feedback's result is kept only where it beats that of having no data.
    """

    is_guarded = True

    def __init__(
        self, given: Array, length: int, samples: object, like: Array, sampled: Any = None
    ) -> None:
        _check(given, length, samples)
        self._eps = max(finfo(given.dtype).eps if is_float(given.dtype) else 0, finfo(FLOAT32).eps)
        wide: Any = converted(moved(given, like.device), compute_type(given.dtype))
        diagonal = _to_numpy(_diagonal(wide))
        _check_values(wide, diagonal)
        largest = float(diagonal.max(initial=0)) or 1.0
        self._diagonal = diagonal / largest
        self._sampled = self._diagonal if sampled is None else sampled / numpy.float64(largest)
        self.matrix: Any = allocate_shaped(type(wide), FLOAT32, wide.shape, wide.device)
        for rows in _spans(length, STRIP):
            cast_into(self.matrix[rows], wide[:, rows].T / largest)
            self.matrix[rows] = (self.matrix[rows] + converted(wide[rows] / largest, FLOAT32)) * 0.5
        self._samples = int(samples) if isinstance(samples, Integral) else self._implied_samples()
        self._factors: dict[int, Factor] = {}

    def factor(self, block: int) -> Factor:
        """Columns that matter most come first, while there are others to take their errors.

        A block's columns stay together, and a short block stays last.
        """
        if block not in self._factors:
            length = len(self._diagonal)
            numbers = numpy.arange(length) // block
            weights = numpy.bincount(numbers, self._diagonal)
            weights[length // block :] = -1
            order = numpy.lexsort((-self._diagonal, numbers, -weights[numbers]))
            self._factors[block] = self._factorize(order, LONGEST_PANEL // block * block)
        return self._factors[block]

    def damped_diagonal(self) -> NDArray[numpy.float64]:
        """Feedback would fit a small sample's noise, which falls as samples outnumber columns.

        Each column is damped by its own moment and by the median, which no outlier can raise.
        """
        live = self._sampled[self._sampled > 0]
        typical = float(numpy.median(live)) if live.size else 1.0
        own = LEAST_DAMPING + NOISE_DAMPING * len(self._diagonal) / self._samples
        common = LEAST_DAMPING + own / 10 + 16 / self._samples * (1 + own)
        damping = own * self._sampled + ROUNDING_DAMPING * (self._diagonal - self._sampled)
        return numpy.maximum(self._diagonal + damping + typical * common, LEAST_MOMENT)

    def _factorize(self, order: NDArray[numpy.intp], width: int) -> Factor:
        shares = self._chosen(order, self.damped_diagonal())
        try:
            _to_root(shares)
        except numpy.linalg.LinAlgError:
            raise ValueError("covariance must be positive semi-definite, as x.T @ x is") from None
        pivots = copied(_diagonal(shares))
        shares /= pivots[:, None]
        _diagonal(shares)[...] = pivots * pivots
        importance = numpy.empty(len(order))
        importance[order] = _to_numpy(_diagonal(shares))
        panels = [copied(shares[span, span]) for span in _spans(len(order), width)]
        return Factor(order, shares, panels, importance)

    def _chosen(self, columns: NDArray[numpy.intp], diagonal: NDArray[numpy.float64]) -> Any:
        """A copy of these rows and columns, with another diagonal."""
        kind, device, length = type(self.matrix), self.matrix.device, len(columns)
        indices: Any = as_array(kind, columns, None, device)
        chosen: Any = allocate_shaped(kind, FLOAT32, (length, length), device)
        for rows in _spans(length, STRIP):
            strip = gather(self.matrix, 0, (indices[rows],), (None,))
            chosen[rows] = gather(strip, 1, (indices,), (None,))
        _diagonal(chosen)[...] = as_array(kind, diagonal[columns], FLOAT32, device)
        return chosen

    def _implied_samples(self) -> float:
        """A singular covariance comes from as many samples as its rank. Others count as exact."""
        live = numpy.flatnonzero(self._diagonal > LEAST_MOMENT)
        if not live.size:
            return inf
        noise = 4 * self._eps * sqrt(live.size)
        chosen = self._chosen(live, self._diagonal * (1 + noise))
        try:
            root = delegate(lambda library, a: library.linalg.cholesky(a), chosen, uses_blas=True)
        except numpy.linalg.LinAlgError:
            return live.size
        unexplained = _to_numpy(_diagonal(root)) ** 2 / self._diagonal[live]
        rank = int(numpy.count_nonzero(unexplained > min(8 * noise, 0.5)))
        return rank if rank < FULL_RANK * live.size else inf


def _to_root(matrix: Any) -> None:
    """Overwrites the lower triangle with R, such that R.T @ R is the matrix.

    The library factors the diagonal blocks. Given the whole, NumPy would make float64 copies.
    """
    for span in reversed(_spans(matrix.shape[0], STRIP)):
        rows, below = matrix[span, : span.stop], matrix[span.stop :]
        if below.size:
            rows -= matmul(below[:, span].T, below[:, : span.stop])
        root, inverse = delegate(_root_and_inverse, copied(rows[:, span]), uses_blas=True)
        rows[:, span] = root
        rows[:, : span.start] = matmul(inverse, rows[:, : span.start])


def _root_and_inverse(library: Any, block: Any) -> tuple[Any, Any]:
    upper = library.linalg.cholesky(block[::-1, ::-1].astype("float64"))[::-1, ::-1]
    inverse = library.linalg.inv(upper)
    return upper.T.astype("float32", order="C"), inverse.astype("float32", order="C")


def _spans(length: int, width: int) -> list[slice]:
    return [slice(start, min(start + width, length)) for start in range(0, length, width)]


def _diagonal(matrix: Any) -> Any:
    """A view, if the matrix is contiguous."""
    flat: Any = reshape(matrix, -1)
    return flat[:: matrix.shape[0] + 1]


def _to_numpy(array: Array) -> NDArray[numpy.float64]:
    return numpy.asarray(on_host(converted(array, FLOAT64)))


def _check(given: Array, length: int, samples: object) -> None:
    if is_complex(given.dtype):
        raise TypeError(f"covariance takes real values, not {given.dtype}")
    if given.shape != (length, length):
        raise ValueError(
            f"covariance needs a row and a column for each index along the blocked axis, "
            f"so the shape ({length}, {length}), not {given.shape}"
        )
    if samples is not None and (isinstance(samples, bool) or not isinstance(samples, Integral)):
        raise TypeError(f"samples is a whole number, not {samples!r:.80}")
    if samples is not None and int(samples) < 1:
        raise ValueError(f"samples must be at least 1, not {samples}")


def _check_values(matrix: Any, diagonal: NDArray[numpy.float64]) -> None:
    if fault := first_not_finite(matrix, "covariance"):
        raise ValueError(f"covariance must be finite, but {fault}")
    for at in numpy.flatnonzero(diagonal < 0)[:1]:
        raise ValueError(
            "covariance must be positive semi-definite, "
            f"but covariance[{at}, {at}] is {diagonal[at]}"
        )


def first_not_finite(array: Any, name: str) -> str | None:
    """Says where the first NaN or infinity is, if there is one."""
    if reductions.all(finite := isfinite(array)):
        return None
    index = tuple(map(int, numpy.unravel_index(int(reductions.argmin(finite)), array.shape)))
    value = float(array[index])
    return f"{name}[{', '.join(map(str, index))}] is {'NaN' if value != value else value}"
